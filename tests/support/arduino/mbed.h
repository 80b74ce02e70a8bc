// One thread beside loop(). It takes precedence, so it runs whenever its time has come.
#pragma once
#include <ucontext.h>

#include <chrono>

#include "Arduino.h"

enum osStatus { osOK };
enum osPriority { osPriorityHigh };

namespace rtos {
inline ucontext_t main_context, thread_context;
inline int64_t wake_ms;

namespace Kernel {
struct Clock {
    using time_point = std::chrono::time_point<Clock, std::chrono::milliseconds>;
    static time_point now() { return time_point(std::chrono::milliseconds(now_ms)); }
};
}

namespace ThisThread {
inline void sleep_until(Kernel::Clock::time_point time) {
    wake_ms = time.time_since_epoch().count();
    if (wake_ms > now_ms) swapcontext(&thread_context, &main_context);
}
}

class Thread {
    char stack[1 << 16];

public:
    Thread(osPriority, uint32_t) {}
    osStatus start(void (*task)()) {
        getcontext(&thread_context);
        thread_context.uc_stack = {stack, 0, sizeof stack};
        makecontext(&thread_context, task, 0);
        each_ms = [] { if (now_ms >= wake_ms) swapcontext(&main_context, &thread_context); };
        each_ms();
        return osOK;
    }
};
}
