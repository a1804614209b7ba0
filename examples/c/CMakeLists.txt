# cmake -S examples/c -B build [-DAOT_COMPILE=path/to/aot-compile] && cmake --build build && build/classify
cmake_minimum_required(VERSION 3.20)
project(classify C)

find_program(AOT_COMPILE aot-compile REQUIRED)
find_package(Threads REQUIRED)

set(program ${CMAKE_CURRENT_SOURCE_DIR}/../classify.mlir)
set(library ${CMAKE_CURRENT_BINARY_DIR}/libclassify.a)
set(header ${CMAKE_CURRENT_BINARY_DIR}/classify.h)
add_custom_command(
  OUTPUT ${library} ${header}
  COMMAND ${AOT_COMPILE} ${program} -o ${library} --header ${header} --depfile classify.d
  DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/classify.d
  VERBATIM)

add_executable(classify main.c ${header})
target_include_directories(classify PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(classify PRIVATE ${library} Threads::Threads)
