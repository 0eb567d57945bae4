"""A secret is in no reason, log, lock or published file, and the files that must hold it are private."""

import stat

from harness import commit, script, sh, wait_for

SECRET = "hunter2222"
SET = ("--set", f"MY_TOKEN={SECRET}")


def files_with_it(directory):
    files = [path for path in directory.rglob("*") if path.is_file() and "venv" not in path.parts]
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def test_a_build_keeps_it_to_its_private_files(tiny):
    with (tiny.checkout / "CMakeLists.txt").open("a") as file:
        file.write('message(STATUS "I was given $ENV{MY_TOKEN}")\n')
    tiny.build("--until", "env")
    assert tiny.reruns(*SET)["env"] == "MY_TOKEN changed"
    tiny.flags = (*tiny.flags[:4], *SET, "--test", f"OTHER_TOKEN={SECRET} false")
    for words in (("plan", *tiny.flags), ("build", *tiny.flags), ("build",), ("report",), ("status",)):
        done = tiny.run(*words, code=None)
        assert SECRET not in done.stdout + done.stderr
    assert "I was given ****" in tiny.run("logs", "--stage", "configure").stdout
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in files_with_it(tiny.work)}
    assert modes == {"env.sh": 0o600, "build.json": 0o600}
    assert tiny.reruns("--set", "MY_TOKEN=another")["env"] == "MY_TOKEN changed"


def test_a_night_does_not_publish_it(tiny):
    matrix = f'source = "{tiny.checkout}"\ndevice = "cpu"\nref = "main"\nset = ["HF_TOKEN={SECRET}"]\n'
    script(tiny.directory / "m.toml", matrix)
    night = ("nightly", "--matrix", "m.toml", "--workdir", "nights", *SET)
    tiny.run(*night, "--date", "20250101")
    (tiny.checkout / "CMakeLists.txt").write_text('message(FATAL_ERROR "$ENV{HF_TOKEN} is wrong")')
    commit(tiny.checkout)
    done = tiny.run(*night, "--date", "20250102", code=1)
    assert SECRET not in done.stdout + done.stderr and files_with_it(tiny.directory / "public") == []
    assert "xpubuild bisect" in (tiny.directory / "public/index.html").read_text()


def test_the_log_of_a_running_or_killed_stage_is_printed_without_it(tiny):
    test = f'echo "It is $MY_TOKEN."; touch {tiny.directory}/waiting; sleep 600'
    tiny.env = {"MY_TOKEN": SECRET}
    with tiny.start("build", *tiny.flags[:4], "--pass-env", "MY_TOKEN", "--test", test) as build:
        wait_for((tiny.directory / "waiting").exists)
        printed = [tiny.run("logs", *flags).stdout for flags in ((), ("--json",))]
        build.kill()
    printed += [
        tiny.run("logs").stdout,
        tiny.run("report").stdout + sh("tar", "xzOf", tiny.work / "report.tar.gz").stdout,
    ]
    assert all("It is ***" in text and SECRET not in text for text in printed)


def test_a_token_in_the_query_of_an_address_is_not_locked(tiny):
    address = f"http://127.0.0.1:1/main.git?token={SECRET}"
    tiny.settings(mirrors={address: tiny.checkout, "http://127.0.0.1:1/": f"{tiny.sample}/"})
    tiny.build("--source", address, "--until", "patch")
    assert [path.name for path in files_with_it(tiny.work)] == ["build.json"]
