// All that is particular to a compiler or a system. The other files are standard C++20.
#pragma once

// Keeps a symbol in the binary though nothing refers to it, and exports it.
#ifdef _WIN32
#define OPGEN_EXPORT __declspec(dllexport)
#else
#define OPGEN_EXPORT __attribute__((used, visibility("default")))
#endif
