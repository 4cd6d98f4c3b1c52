// The time spans in which the process was traced. CUPTI records API calls all the time, and the agent drops the calls
// that lie outside these spans.
#include "agent.h"

// This is far more switches than can happen between a call and the reading of its record.
enum { KEPT = 1 << 14 };

// The times of the switches, on CUPTI's clock. Tracing went on at the even indexes and off at the odd indexes.
static uint64_t times[KEPT], count;
static _Atomic bool is_open;

bool ww_span_is_open(void) { return is_open; }

void ww_span_edge(bool on, bool from_start) {
  uint64_t now = from_start ? 0 : ww_clock_now();
  pthread_mutex_lock(&ww_activity.lock);
  if (on != count % 2) times[count++ % KEPT] = now;
  is_open = on;
  pthread_mutex_unlock(&ww_activity.lock);
}

void ww_spans_forget(void) {
  pthread_mutex_lock(&ww_activity.lock);
  count = 0;
  pthread_mutex_unlock(&ww_activity.lock);
}

bool ww_span_touches(uint64_t start, uint64_t end) {
  uint64_t low = count > KEPT ? count - KEPT : 0, high = count;
  if (count && times[(count - 1) % KEPT] <= start) low = count;
  while (low < high) { // binary search for the first switch after start
    uint64_t middle = (low + high) / 2;
    if (times[middle % KEPT] <= start) low = middle + 1;
    else high = middle;
  }
  // A call with no end had not returned when the process ended.
  return low % 2 || (low < count && (!end || times[low % KEPT] <= end));
}
