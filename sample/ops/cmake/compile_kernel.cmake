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

# Like upstream, this takes each line for one path, and so loses both where the compiler wrote two.
file(READ "${object}.d" text)
string(REGEX REPLACE " *\\\\?\n *" ";" lines "${text}")
set(headers)
foreach(line IN LISTS lines)
  if(IS_ABSOLUTE "${line}" AND EXISTS "${line}")
    list(APPEND headers "${line}")
  endif()
endforeach()
file(WRITE "${object}.depend.new" "set(headers [[${headers}]])\n")
configure_file("${object}.depend.new" "${object}.depend" COPYONLY)
