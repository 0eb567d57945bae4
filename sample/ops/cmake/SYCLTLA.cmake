include(FetchContent)
FetchContent_Declare(sycl_tla
  GIT_REPOSITORY https://github.com/intel/sycl-tla.git
  GIT_TAG v0.6
  GIT_SHALLOW OFF)
FetchContent_MakeAvailable(sycl_tla)
