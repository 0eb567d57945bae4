"""Debian 13's PyTorch 2.6 source, in the sandbox, with the real SYCL compiler."""

from harness import Tool, require, sh

from xpubuild.explain.findings import explain_file


def test_the_real_tree_is_configured_with_xpu_and_links_c10_xpu(toolchain, cache, tmp_path):
    require("mmdebstrap", "bwrap")
    tool = Tool(tmp_path, cache)
    flags = (
        "--distro debian13 --sandbox --torch 2.6.0 --source distro --toolchain "
        "conda --xpu-ops sample --arch none --target c10_xpu"
    )
    result = tool.build(*flags.split())
    build = tool.work / "pytorch/build"
    assert "USE_XPU:BOOL=1" in (build / "CMakeCache.txt").read_text()
    assert "libsycl-preview.so.7" in sh("readelf", "--dynamic", build / "lib/libc10_xpu.so").stdout
    assert [finding for stage in result["stages"] for finding in explain_file(tool.work / stage["log"])] == []
    assert tool.run("shell", "--command", ". /etc/os-release; echo $VERSION_ID").stdout == "13\n"
    assert tool.reruns(*flags.split()) == {}
    tool.run("clean", "--all")
