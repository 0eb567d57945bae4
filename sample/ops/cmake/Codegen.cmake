# Generates a source file with PyTorch's generator and templates, as each release of torch-xpu-ops does.
if(RELEASE VERSION_GREATER_EQUAL 2.6)
  set(generated "${CMAKE_BINARY_DIR}/xpu/ATen")
elseif(RELEASE VERSION_EQUAL 2.4)
  set(generated "${CMAKE_BINARY_DIR}/aten/src/ATen")
else()
  set(generated "${CMAKE_BINARY_DIR}/aten/src/ATen/xpu")
endif()
file(MAKE_DIRECTORY "${generated}")
set(register "${generated}/RegisterXPU.cpp")
set(operators "${CMAKE_CURRENT_SOURCE_DIR}/yaml/xpu_functions.yaml")
set(templates "${CMAKE_SOURCE_DIR}/aten/src/ATen/templates")

# Before 2.9, the rule knows neither of the generator nor of its templates. From then on, any change to the CPU's code runs it.
set(inputs "${operators}")
if(RELEASE VERSION_GREATER_EQUAL 2.9)
  list(APPEND inputs c10 "${CMAKE_SOURCE_DIR}/torchgen/gen.py" "${templates}/RegisterDispatchKey.cpp")
endif()

# From 2.6 to 2.13 the templates must lie beside the operators. Before 2.8, a link that is there already stays.
if(RELEASE VERSION_GREATER_EQUAL 2.6 AND RELEASE VERSION_LESS 2.14)
  set(borrowed "${CMAKE_CURRENT_SOURCE_DIR}/yaml/templates")
  if(WIN32)
    file(COPY "${templates}/" DESTINATION "${borrowed}")
    add_custom_target(delete_templates ALL "${CMAKE_COMMAND}" -E rm -rf "${borrowed}" VERBATIM)
    add_dependencies(delete_templates torch_xpu_ops)
  elseif(RELEASE VERSION_GREATER_EQUAL 2.8 OR NOT IS_SYMLINK "${borrowed}")
    file(CREATE_LINK "${templates}" "${borrowed}" SYMBOLIC)
  endif()
  set(templates "${borrowed}")
endif()

add_custom_command(
  OUTPUT "${register}"
  DEPENDS ${inputs}
  COMMAND "${Python_EXECUTABLE}" -m torchgen.gen "${templates}" "${operators}" "${register}"
  WORKING_DIRECTORY "${CMAKE_SOURCE_DIR}"
  VERBATIM)
target_sources(torch_xpu_ops PRIVATE "${register}")
