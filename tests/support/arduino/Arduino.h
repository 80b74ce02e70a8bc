// Stand-ins for a Nano 33 BLE Sense, on a clock of their own. The sensor reads from stdin, and Serial is stdout.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>

inline struct {
    void begin(long) {}
    template <class T> void print(T value) { std::cout << value; }
    template <class T> void println(T value) { std::cout << value << "\n"; }
} Serial;

inline int64_t now_ms;
inline void (*each_ms)();  // the sensor's interrupt or thread

inline void delay(unsigned long ms) {
    while (ms--) {
        now_ms++;
        if (each_ms) each_ms();
    }
}

// At the end of the input, loop() gets a while to catch up.
inline int64_t end_ms = INT64_MAX;
inline bool sense(void *values, size_t bytes) {
    if (fread(values, bytes, 1, stdin)) return true;
    if (end_ms == INT64_MAX) end_ms = now_ms + 5000;
    return false;
}
