# The extension module tilewright._core, and an importable package in <build>/python.
set(package_source ${PROJECT_SOURCE_DIR}/python/tilewright)
set(package ${PROJECT_BINARY_DIR}/python/tilewright)

# Links, so that an edit to a .py file needs no build.
file(GLOB_RECURSE old_entries ${package}/*)
foreach(entry IN LISTS old_entries)
  if(IS_SYMLINK ${entry})
    file(REMOVE ${entry})
  endif()
endforeach()
file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS RELATIVE ${package_source}
     ${package_source}/*.py ${package_source}/py.typed)
foreach(source IN LISTS python_sources)
  cmake_path(GET source PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${package_source}/${source} ${package}/${source} SYMBOLIC COPY_ON_ERROR)
endforeach()

set_target_properties(tilewright PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
tilewright_install(in_python LIBRARIES tilewright HEADERS tilewright/include CONFIG tilewright/cmake
                   NOTICES tilewright/licenses OPTIONS COMPONENT python EXCLUDE_FROM_ALL)
# So that `tilewright info --cmake-dir` also works where nothing is installed.
export(EXPORT in_python NAMESPACE tilewright:: FILE ${package}/cmake/tilewrightConfig.cmake)
file(COPY ${PROJECT_BINARY_DIR}/tilewrightConfigVersion.cmake DESTINATION ${package}/cmake)

file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS python/bindings/*.cpp)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
# What pip builds is on the stable ABI of Python 3.10, which nanobind reaches only by leaving its own
# library to the package nanobind-backend. Any other build, such as a bundle's, holds that library.
if(SKBUILD_SABI_VERSION)
  set(backend BACKEND_MODULE nanobind_backend)
  file(GLOB shadows ${package}/_core.cpython-*)  # Python would import an earlier build's instead.
  if(shadows)
    file(REMOVE ${shadows})
  endif()
endif()
# NOMINSIZE: the time of a small call is mostly spent in here.
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${backend} ${binding_sources})
if(NOT backend)  # Its files are written to be compiled as one.
  set_target_properties(nanobind-static PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
target_link_libraries(_core PRIVATE tilewright)
target_compile_options(_core PRIVATE ${TILEWRIGHT_WARNINGS})
tilewright_precompile(_core <nanobind/nanobind.h> <nanobind/stl/string.h>
                      python/bindings/module.hpp)
# XLA's FFI is one header of jaxlib's, which is found without importing that.
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u
print(next(iter(u.find_spec('jaxlib').submodule_search_locations)))"
                OUTPUT_VARIABLE jaxlib_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(jaxlib_folder)
  set_property(SOURCE python/bindings/xla_handler.cpp
               PROPERTY COMPILE_OPTIONS -isystem "${jaxlib_folder}/include")
else()
  message(STATUS "This Python has no jaxlib, so the package will lack tilewright.jax")
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN")
install(TARGETS _core LIBRARY DESTINATION tilewright COMPONENT python EXCLUDE_FROM_ALL)

# Its type stub. The module is imported by itself, so that the build needs none of the package's
# dependencies.
add_custom_command(TARGET _core POST_BUILD BYPRODUCTS ${package}/_core.pyi VERBATIM
                   COMMAND "${Python_EXECUTABLE}" -m nanobind.stubgen --quiet --include-private
                           --import ${package} --module _core --output-file ${package}/_core.pyi)
install(FILES ${package}/_core.pyi DESTINATION tilewright COMPONENT python EXCLUDE_FROM_ALL)

# nanobind is compiled into the module, so its notice goes with it.
file(GLOB_RECURSE nanobind_notices "${nanobind_ROOT}/../../nanobind-*/LICENSE*")
install(FILES ${nanobind_notices} DESTINATION tilewright/licenses/nanobind
        COMPONENT python EXCLUDE_FROM_ALL)
