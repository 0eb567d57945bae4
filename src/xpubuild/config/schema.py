"""The shape of each kind of recipe. docs/recipes.md and docs/maintainers/recipe-internals.md explain the keys."""

from typing import Any, Literal

from msgspec import Struct, field

Platform = Literal["linux", "windows"]
Backend = Literal["setuptools", "scikit-build-core"]


class Data(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Key(Data, frozen=True):
    apt: str
    fingerprints: tuple[str, ...]
    rpm: str = ""


class Keys(Data, frozen=True):
    keys: dict[str, Key]


class PackageRepository(Data, frozen=True):
    name: str
    url: str  # apt's URI, an rpm base URL, or the address of a .repo file
    key: str
    suite: str = ""
    component: str = ""


class Stream(Data, frozen=True):
    repository: PackageRepository
    runtime: tuple[str, ...]
    headers: tuple[str, ...] = ()
    ocloc: tuple[str, ...] = ()
    warning: str = ""


class Bootstrap(Data, frozen=True):
    suite: str
    components: tuple[str, ...]
    keyring: str
    mirror: str = ""  # mmdebstrap knows Debian's


class ForeignPackages(Data, frozen=True):
    """Packages of another suite, which are unpacked into the cache and never installed."""

    suite: str
    packages: tuple[str, ...]


class NestedPackage(Data, frozen=True):
    """The source package that takes the place of the release's `nested_source` in an XPU build."""

    name: str
    build_packages: tuple[str, ...] = ()


class SourcePackage(Data, frozen=True):
    name: str
    torch: str
    nested: NestedPackage | None = None
    companions: dict[str, str] = {}
    release: dict[str, Any] = {}


class Distro(Data, frozen=True):
    name: str
    title: str
    platform: Platform
    toolchain: str
    workdir: str
    prefix: str
    aliases: tuple[str, ...] = ()
    matches: tuple[str, ...] = ()
    listed_versions: tuple[str, ...] = ()
    wsl: bool = False
    fallback: bool = False
    manager: Literal["", "apt", "dnf", "zypper"] = ""
    packages: tuple[str, ...] = ()
    optional_packages: tuple[str, ...] = ()
    key_packages: tuple[str, ...] = ()
    driver_parts: tuple[str, ...] = ()
    packages_advice: str = ""
    python: str = ""
    python_version: str = ""
    other_pythons: str = ""
    gcc_directory: str = ""
    gcc_suffixes: tuple[str, ...] = ("",)
    gcc: str = ""
    other_gccs: tuple[str, ...] = ()
    image: str = ""
    tags_manylinux: bool = False
    oldest_kernel: str = ""
    longest_source_path: int = 0
    gpu_classes: tuple[str, ...] = ()
    stream: str = ""
    streams: dict[str, Stream] = {}
    kernel_driver: str = ""
    host_driver: str = ""
    level_zero_headers: tuple[str, ...] = ()
    ocloc: ForeignPackages | None = None
    sandbox: Bootstrap | None = None
    source_package: SourcePackage | None = None
    variants: dict[str, dict[str, Any]] = {}


class Installer(Data, frozen=True):
    url: str
    sha256: str = ""


class Installers(Data, frozen=True):
    compiler: Installer
    pti: Installer | None = None


class ToolchainRecipe(Data, frozen=True):
    name: str
    version: str
    marker: str
    packages: tuple[str, ...]
    repositories: dict[Literal["apt", "rpm"], PackageRepository]
    installers: dict[Platform, Installers]
    pti_packages: tuple[str, ...] = ()
    pti_streams: tuple[str, ...] = ()
    clashing_mkl: str = ""
    newest_msvc: str = ""
    conda: str = ""
    conda_pti: str = ""
    pti_includes_level_zero: bool = False
    components: dict[str, tuple[str, ...]] = {}
    crashing_gcc: str = ""


class FeatureCheck(Data, frozen=True, kw_only=True):
    """A feature that must be in the wheel, and how it shows. `configure` and `verify` check each key that is given."""

    title: str
    variable: str = ""  # CMake leaves this on
    on: bool = True  # or off
    library: str = ""  # the name of a library starts with this
    links: str = ""  # CMake's rules name a library with this in its name
    needs: str = ""  # some library needs one whose name starts with this
    marks: tuple[str, ...] = ()  # the XPU library holds one of these texts
    way_out: str = ""  # how to build without it

    @property
    def how_to_do_without(self) -> str:
        return self.way_out or "drop its --set"

    @property
    def shows_in_libraries(self) -> bool:
        return bool(self.library or self.needs or self.marks)


class ConditionalCheck(FeatureCheck, frozen=True, kw_only=True):
    """An entry of `expect` or `evidence`."""

    title: str = field(name="feature")
    unless_set: str = ""  # a variable that the user set
    unless_off: str = ""  # the variable that turns the feature off

    def __post_init__(self) -> None:
        if not (self.variable or self.links or self.shows_in_libraries):
            raise ValueError("it needs `variable`, `links`, `library`, `needs` or `marks`")


class Gap(Data, frozen=True):
    """A case in which a build lacks a feature. All the keys that are given must hold."""

    reason: str  # with the way to get the feature
    when: str = "always"
    turned_off: str = ""  # a variable
    given: str = ""  # a variable that the user set
    without: str = ""  # a component of the toolchain
    gcc_before: str = ""
    unless_set: tuple[str, ...] = ()
    variables: dict[str, str] = {}  # without which the build would fail for the lack


class Supply(Data, frozen=True):
    """How the conda toolchain gets a feature's library: from the feature's packages in `pip_runtime`."""

    component: str  # its name in Intel's toolkits
    variable: str
    headers: tuple[str, ...] = ()  # further packages, at the version of the first of those


class FeatureRecipe(FeatureCheck, frozen=True, kw_only=True):
    """A feature of the official wheel, and when a build has it."""

    official: tuple[Platform, ...] = ()
    opt_in: str = ""  # the variable that turns it on where the official wheel lacks it
    gaps: dict[str, Gap] = {}
    supply: Supply | None = None
    targets: tuple[str, ...] = ()  # it is compiled for these, whatever --arch says
    gigabytes_per_job: float = 0  # if its compiles need more than the release's others


class Clone(Data, frozen=True):
    """A repository that the build would clone by itself."""

    file: str  # has GIT_REPOSITORY and GIT_TAG; or, with `url`, only the tag
    url: str = ""
    directory: str = field(default="", name="folder")  # the build clones nothing if it finds the files here
    feature: str = ""  # only a build with this feature needs it
    builtin: str = ""  # the sample's repository that stands for it


class Refusal(Data, frozen=True):
    """A build that is known to fail, or to give a wheel that cannot work."""

    reason: str
    fix: str
    # Any of these variables is on, or has that pattern in its file name. With neither, the table's condition is enough.
    turned_on: tuple[str, ...] = ()
    matching: dict[str, str] = {}


class Settings(Data, frozen=True):
    variables: dict[str, str] = {}
    flags: dict[str, str] = {}
    cmake: dict[str, str] = {}
    expect: tuple[ConditionalCheck, ...] = ()
    evidence: tuple[ConditionalCheck, ...] = ()
    refuse: tuple[Refusal, ...] = ()


class ReleasePlatform(Data, frozen=True):
    arch: tuple[str, ...]
    scripts: tuple[str, ...]
    pti_script: str = ""
    roots: dict[str, str] = {}
    libraries: tuple[str, ...] = ()


class Preparation(Data, frozen=True):
    command: tuple[str, ...]
    directory: str = field(name="folder")


class Companion(Data, frozen=True):
    package: str
    version: str = ""
    url: str = ""
    index: str = ""
    version_files: tuple[str, ...] = ()
    pin_file: str = ""
    platforms: tuple[Platform, ...] = ("linux", "windows")


class OpsCodegen(Data, frozen=True):
    """Where torch-xpu-ops' use of PyTorch's code generator needs help. Only `outputs` are in the build tree."""

    outputs: tuple[str, ...] = ()  # the generator runs again if these are removed
    untracked_inputs: tuple[str, ...] = ()  # files and directories that it reads, unknown to ninja
    templates: str = ""  # PyTorch's
    borrowed_templates: str = ""  # a link to those in the ops, or on Windows a copy
    cmake_file: str = ""  # it names `templates`, if this commit of the ops borrows them


class StepCosts(Data, frozen=True):
    """How long the slow steps take, where a host compile takes 1. Only the estimate of the time left uses them."""

    kernel: float = 1
    device_link: float = 1  # for each kernel and target
    nested_build: float = 1


class Release(Data, frozen=True):
    version: str
    commit: str
    package: str
    url: str
    ops_url: str
    toolchain: str
    compilers: str
    python: str
    platforms: dict[Platform, ReleasePlatform]
    checks: str
    xpu_library: str
    build_tools: tuple[str, ...]
    requirements: tuple[str, ...]
    gigabytes_per_job: float
    disk_gigabytes: float
    oldest_gcc: str
    newest_gcc: str = ""
    possible_compilers: str = ""
    follows_the_tree: bool = False
    route: Backend = "setuptools"
    route_tools: dict[Backend, tuple[str, ...]] = {}
    overlay: bool = False
    marker: str = ""
    builtin: str = ""
    default_arch: str = "auto"
    runtime_pins: tuple[str, ...] = ()
    mkl: tuple[str, ...] = ()
    system_site_packages: bool = False
    patches: str = ""
    xpu_patches: str = ""
    stand_in_ops: str = "ops"
    ops_commit_variable: str = ""
    ops_folder_variable: str = ""  # has no effect, but users' recipes may set it
    hard_coded_switches: tuple[str, ...] = ()
    prepare: tuple[Preparation, ...] = ()
    kernel_objects: tuple[str, ...] = ()
    device_objects: tuple[str, ...] = ()
    ops_codegen: OpsCodegen = OpsCodegen()
    step_costs: StepCosts = StepCosts()
    nested_source: str = ""
    nested_recipe: str = ""
    nested_build: str = ""
    knows_arch_none: bool = False
    needs_symlinks: bool = False
    needs_long_paths: bool = False
    mixes_up_windows_gpus: bool = False
    includes_level_zero: bool = False
    forwards_variables_late: bool = False
    windows_only_gpus: tuple[str, ...] = ()
    checks_gpu_matrix: bool = False
    archives: dict[str, str] = {}
    companions: dict[str, Companion] = {}
    features: dict[str, FeatureRecipe] = {}
    rehearsed_features: tuple[str, ...] = ()
    clones: dict[str, Clone] = {}
    unwanted_clones: tuple[str, ...] = ()
    pip_runtime: dict[str, tuple[str, ...]] = {}
    when: dict[str, Settings] = {}


class Gpu(Data, frozen=True, kw_only=True):
    family: str
    kind: str = field(name="class")
    targets: tuple[str, ...]
    ids: tuple[str, ...]
    products: tuple[str, ...] = ()
    processors: str = ""
    since: str = ""
    integrated: bool = False
    fp64: bool = True

    @property
    def is_too_old(self) -> bool:
        return self.kind == "old"


class Gpus(Data, frozen=True):
    groups: tuple[str, ...]
    gpus: tuple[Gpu, ...]
