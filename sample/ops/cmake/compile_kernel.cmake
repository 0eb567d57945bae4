set(object "@object@")
set(sycl_flags @sycl_flags@)
if(WIN32)
  set(dependency_flags /clang:-MD /clang:-MF "/clang:${object}.d")
else()
  set(dependency_flags -MD -MF "${object}.d")
endif()

file(REMOVE "${object}")
execute_process(
  COMMAND "@SYCL_EXECUTABLE@" ${dependency_flags} -c "@source@" -o "${object}" "-I@include_folder@"
          "-fsycl-host-compiler=@CMAKE_CXX_COMPILER@"
          "-fsycl-host-compiler-options=-I\"@include_folder@\" @host_flags@" ${sycl_flags}
  RESULT_VARIABLE failed)
if(failed)
  file(REMOVE "${object}")
  message(FATAL_ERROR "Error generating file ${object}")
endif()

execute_process(
  COMMAND "${CMAKE_COMMAND}" "-Dinput_file=${object}.d" "-Doutput_file=${object}.depend.new" -P "@SYCL_make2cmake@"
  COMMAND_ERROR_IS_FATAL ANY)
configure_file("${object}.depend.new" "${object}.depend" COPYONLY)
