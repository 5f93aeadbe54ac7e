# llama-cpp-python forces llama.cpp's common library on. Nothing here uses it, and it is more
# than half of the build.
set(LLAMA_BUILD_COMMON OFF)
