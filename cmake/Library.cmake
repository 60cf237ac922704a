# libtilewright. Its objects are compiled once, and the tests of internals link them too.
file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cpp)
file(GLOB_RECURSE device_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cu)

# What is in src/device or in a cuda folder needs CUDA. What is in the folder of one of these tiers
# needs that tier's architecture, such as 90a or 100f.
foreach(number 90 100 120)
  set(pattern "/sm${number}/")
  set(sm${number}_sources ${device_sources})
  list(FILTER sm${number}_sources INCLUDE REGEX ${pattern})
  list(FILTER device_sources EXCLUDE REGEX ${pattern})
  if(TILEWRIGHT_BUILT_ARCHS MATCHES "${number}[af]")
    set(sm${number}_gencode "-gencode=arch=compute_${CMAKE_MATCH_0},code=sm_${CMAKE_MATCH_0}")
  else()
    list(FILTER host_sources EXCLUDE REGEX ${pattern})
    set(sm${number}_sources "")
  endif()
endforeach()
if(NOT TILEWRIGHT_WITH_CUDA)
  list(FILTER host_sources EXCLUDE REGEX "^src/device/|/cuda/")
  set(device_sources "")
endif()

add_library(tilewright_internal INTERFACE)
target_include_directories(tilewright_internal INTERFACE include src)
target_link_libraries(tilewright_internal INTERFACE Threads::Threads)
if(TILEWRIGHT_WITH_CUDA)
  target_compile_definitions(tilewright_internal INTERFACE TILEWRIGHT_WITH_CUDA)
  target_link_libraries(tilewright_internal INTERFACE CUDA::cudart_static)
endif()
if(sm90_sources)
  target_compile_definitions(tilewright_internal INTERFACE TILEWRIGHT_WITH_SM90)
endif()

add_library(tilewright_host OBJECT ${host_sources})
target_link_libraries(tilewright_host PUBLIC tilewright_internal tilewright_blas)
# Nothing reads errno or the exception flags, and keeping them stops loops from being vectorised.
target_compile_options(tilewright_host PRIVATE
                       ${TILEWRIGHT_WARNINGS} -fno-math-errno -fno-trapping-math)
set(TILEWRIGHT_OBJECTS tilewright_host)

# Parsing the common headers is much of a small file's time. Only a user's build by pip does this:
# it hides a missing #include, defeats ccache, and clang-tidy cannot read GCC's precompiled headers.
function(tilewright_precompile target)
  if(SKBUILD AND NOT TILEWRIGHT_TESTS)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <cmath> <functional> <map>
                              <memory> <mutex> <optional> <span> <string> <vector> ${ARGN})
  endif()
endfunction()
tilewright_precompile(tilewright_host src/core/text.hpp src/op/checks.hpp src/op/staging.hpp)

# Only the files that pick a launcher see these, so that `all` can reuse a default build's objects.
foreach(number 100 120)
  if(sm${number}_sources)
    set_property(SOURCE src/gemm/cuda/gemm.cpp src/grouped/cuda/blackwell/block_scaled.cpp
                 APPEND PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_WITH_SM${number})
  endif()
endforeach()

# So that src/runtime/kernel_graph.cpp can turn launches into graph nodes.
if(TILEWRIGHT_WITH_CUDA AND nvcc_release VERSION_GREATER_EQUAL 12.3)
  target_link_options(tilewright_internal INTERFACE LINKER:--wrap=cudaLaunchKernelExC)
  set_property(SOURCE src/runtime/kernel_graph.cpp PROPERTY COMPILE_DEFINITIONS TILEWRIGHT_WRAPS_LAUNCHES)
endif()

list(JOIN TILEWRIGHT_BUILT_ARCHS "," built_archs)
set_property(SOURCE src/runtime/gpu_support.cpp PROPERTY COMPILE_DEFINITIONS
             TILEWRIGHT_BUILT_ARCHS="${built_archs}"
             TILEWRIGHT_NO_CUDA_REASON="${TILEWRIGHT_NO_CUDA_REASON}")

# Ninja would start two more jobs than there are cores, and nvcc's are the ones that need memory.
include(ProcessorCount)
ProcessorCount(cores)
cmake_host_system_information(RESULT memory_mib QUERY TOTAL_PHYSICAL_MEMORY)
if(EXISTS /sys/fs/cgroup/memory.max)  # a container's share
  file(STRINGS /sys/fs/cgroup/memory.max limit REGEX "^[0-9]+$")
  if(limit)
    math(EXPR limit "${limit} >> 20")
    if(limit LESS memory_mib)
      set(memory_mib ${limit})
    endif()
  endif()
endif()

# Both kinds of job may run at once, so each pool gets half of the memory.
function(tilewright_add_pool name mib_per_job)
  math(EXPR jobs "${memory_mib} / 2 / ${mib_per_job}")
  if(cores GREATER 0 AND jobs GREATER cores)
    set(jobs ${cores})
  elseif(jobs LESS 1)
    set(jobs 1)
  endif()
  set_property(GLOBAL APPEND PROPERTY JOB_POOLS ${name}=${jobs})
endfunction()
tilewright_add_pool(tilewright_nvcc 1024)
tilewright_add_pool(tilewright_cutlass 5632)

# Code for many GPUs is packed a fifth tighter, which takes longer, so that its wheel fits in 40 MB.
# Only drivers for CUDA 13 are sure to unpack that.
set(packing -Xfatbin=-compress-all)
list(LENGTH TILEWRIGHT_BUILT_ARCHS arch_count)
if(arch_count GREATER 2 AND nvcc_release VERSION_GREATER_EQUAL 13.0)
  list(APPEND packing --compress-mode=size)
endif()

# nvcc spends seconds on each file's headers, so a folder's kernels are compiled as one unit.
function(tilewright_unite_folders target)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} unit)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${unit})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

function(tilewright_add_kernels name sources gencode)
  if(sources)
    add_library(${name} OBJECT ${sources})
    target_link_libraries(${name} PUBLIC tilewright_internal)
    target_compile_options(${name} PRIVATE ${gencode} -O3 --expt-relaxed-constexpr ${packing})
    set_property(TARGET ${name} PROPERTY JOB_POOL_COMPILE tilewright_nvcc)
    if("CUTLASS" IN_LIST ARGN)
      target_include_directories(${name} SYSTEM PRIVATE ${TILEWRIGHT_CUTLASS})
      set_property(TARGET ${name} PROPERTY JOB_POOL_COMPILE tilewright_cutlass)
    else()
      tilewright_unite_folders(${name} ${sources})
    endif()
    set(TILEWRIGHT_OBJECTS ${TILEWRIGHT_OBJECTS} ${name} PARENT_SCOPE)
  endif()
endfunction()

# After Hopper, the portable kernels are assembled from the PTX that every build holds. That is the
# code that has run on the GPUs we have, and each architecture then costs only a pass of ptxas.
set(gencode "")
foreach(arch IN LISTS TILEWRIGHT_BUILT_ARCHS)
  if(arch MATCHES "^[0-9][0-9][0-9]")
    list(APPEND gencode "-gencode=arch=compute_80,code=sm_${CMAKE_MATCH_0}")
  else()
    list(APPEND gencode "-gencode=arch=compute_${arch},code=sm_${arch}")
  endif()
endforeach()
list(APPEND gencode "-gencode=arch=compute_80,code=compute_80")
tilewright_add_kernels(tilewright_kernels "${device_sources}" "${gencode}")
tilewright_add_kernels(tilewright_sm90 "${sm90_sources}" "${sm90_gencode}")
tilewright_add_kernels(tilewright_sm100 "${sm100_sources}" "${sm100_gencode}" CUTLASS)
tilewright_add_kernels(tilewright_sm120 "${sm120_sources}" "${sm120_gencode}" CUTLASS)

set(export_list ${PROJECT_BINARY_DIR}/exports.map)
configure_file(${CMAKE_CURRENT_LIST_DIR}/exports.map.in ${export_list} @ONLY)
add_library(tilewright SHARED)
add_library(tilewright::tilewright ALIAS tilewright)
target_link_libraries(tilewright PRIVATE ${TILEWRIGHT_OBJECTS})
target_include_directories(tilewright INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(tilewright INTERFACE cxx_std_20)
# nodelete: the CPU tier's worker threads outlive a dlclose.
target_link_options(tilewright PRIVATE
                    LINKER:--version-script=${export_list} LINKER:--no-undefined LINKER:-z,nodelete)
set_target_properties(tilewright PROPERTIES
                      LINKER_LANGUAGE CXX LINK_DEPENDS ${export_list} INSTALL_RPATH "$ORIGIN")
if(NOT TILEWRIGHT_PYTHON)  # A wheel cannot hold symbolic links.
  set_target_properties(tilewright PROPERTIES
                        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
