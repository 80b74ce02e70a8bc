// As on the nRF52840: only 16 kHz, 512 bytes at a time, and it stops if the last ones are still unread.
#pragma once
#include <algorithm>
#include <cstring>

#include "Arduino.h"

inline class PDMClass {
    char buffer[512];
    size_t waiting = 0;
    void (*received)() = nullptr;

public:
    int begin(int channels, int rate);
    void onReceive(void (*function)()) { received = function; }
    void setGain(int gain) { if (gain < 0 || gain > 80) abort(); }
    int available() { return (int)waiting; }
    int read(void *to, size_t bytes) {
        bytes = std::min(bytes, waiting);
        memcpy(to, buffer + sizeof buffer - waiting, bytes);
        waiting -= bytes;
        return (int)bytes;
    }
    void interrupt() {
        if (waiting) abort();
        if (sense(buffer, sizeof buffer)) waiting = sizeof buffer, received();
    }
} PDM;

inline int PDMClass::begin(int channels, int rate) {
    each_ms = [] { if (now_ms % 16 == 0) PDM.interrupt(); };
    return channels == 1 && rate == 16000;
}
