// The connection to the collector, and its handling across fork.
#include "agent.h"

#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>

enum { FRESH, LIVE, OFF };

static _Atomic int state = FRESH;
static pthread_mutex_t connecting = PTHREAD_MUTEX_INITIALIZER;
static int fd = -1;
static ino_t inode;
static uint64_t timeout_ns = WW_STARTUP_TIMEOUT_NS; // the time left for the whole start-up, or for one exchange
static bool cuda_started, forked;
static __thread uint32_t tid;
__thread bool ww_on_agent_thread;

uint32_t ww_tid(void) {
  if (!tid) tid = (uint32_t)syscall(SYS_gettid);
  return tid;
}

// A program may close every descriptor and reuse the number for its own file.
static bool fd_is_ours(void) {
  struct stat st;
  return fd >= 0 && fstat(fd, &st) == 0 && S_ISSOCK(st.st_mode) && st.st_ino == inode;
}

bool ww_send(uint32_t type, int32_t code, uint32_t value, const char *text) {
  struct ww_message m = {.type = type, .code = code, .value = value};
  snprintf(m.text, sizeof m.text, "%s", text ? text : "");
  return fd_is_ours() && send(fd, &m, sizeof m, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)sizeof m;
}

static bool await(short event) {
  while (timeout_ns > 0 && fd_is_ours()) {
    uint64_t start = ww_now();
    int ready = poll(&(struct pollfd){.fd = fd, .events = event}, 1, (int)(timeout_ns / WW_MS) + 1);
    uint64_t waited = ww_now() - start;
    timeout_ns -= waited < timeout_ns ? waited : timeout_ns;
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) break;
  }
  return false;
}

static bool receive(struct ww_message *m, int *passed_fd) {
  union {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(int))];
  } control;
  struct iovec io = {m, sizeof *m};
  struct msghdr packet = {.msg_iov = &io, .msg_iovlen = 1};
  if (passed_fd) {
    packet.msg_control = &control;
    packet.msg_controllen = sizeof control;
  }
  if (!await(POLLIN) || recvmsg(fd, &packet, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != (ssize_t)sizeof *m) return false;
  m->text[sizeof m->text - 1] = 0;
  if (!passed_fd) return true;
  struct cmsghdr *rights = CMSG_FIRSTHDR(&packet);
  if (!rights || rights->cmsg_type != SCM_RIGHTS) return false;
  memcpy(passed_fd, CMSG_DATA(rights), sizeof(int));
  return true;
}

bool ww_receive(struct ww_message *m) { return receive(m, NULL); }

static bool send_all(const uint8_t *bytes, size_t size) {
  while (size) {
    size_t n = size < WW_PACKET_BYTES ? size : WW_PACKET_BYTES;
    if (!await(POLLOUT) || send(fd, bytes, n, MSG_NOSIGNAL | MSG_DONTWAIT) != (ssize_t)n) return false;
    bytes += n;
    size -= n;
  }
  return true;
}

static bool receive_all(uint8_t *bytes, size_t size) {
  while (size) {
    if (!await(POLLIN)) return false;
    ssize_t n = recv(fd, bytes, size, MSG_DONTWAIT);
    if (n <= 0) return false;
    bytes += n;
    size -= (size_t)n;
  }
  return true;
}

// The collector may have to load CUPTI and build a configuration first.
#define EXCHANGE_TIMEOUT_NS (15000 * WW_MS)

bool ww_exchange(struct ww_message *m, const struct iovec *parts, int count, struct ww_message *answer,
                 uint8_t **bytes) {
  static pthread_mutex_t exchange_lock = PTHREAD_MUTEX_INITIALIZER;
  static bool broken; // A late answer would be mistaken for the answer to the next message.
  uint8_t *got = NULL;
  for (int i = 0; i < count; i++) m->bytes += (uint32_t)parts[i].iov_len;
  pthread_mutex_lock(&exchange_lock);
  timeout_ns = EXCHANGE_TIMEOUT_NS;
  bool ok = !broken && send_all((const uint8_t *)m, sizeof *m);
  for (int i = 0; ok && i < count; i++) ok = send_all(parts[i].iov_base, parts[i].iov_len);
  if (ok && answer)
    ok =
        receive(answer, NULL) && (!answer->bytes || ((got = malloc(answer->bytes)) && receive_all(got, answer->bytes)));
  if (!ok && !broken && fd_is_ours()) shutdown(fd, SHUT_WR); // The collector sees the shutdown.
  broken = !ok;
  pthread_mutex_unlock(&exchange_lock);
  if (ok && bytes) *bytes = got;
  else free(got);
  return ok;
}

static bool dial(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  struct stat st;
  const char *path = getenv("WATTWARP_SOCKET");
  if (!path || strlen(path) >= sizeof address.sun_path) return false;
  strcpy(address.sun_path, path);
  fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0 || fstat(fd, &st) != 0) return false;
  inode = st.st_ino;
  return connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
}

static bool greet(void) {
  struct ww_message welcome;
  int memory_fd;
  if (!ww_send(WW_HELLO, 0, 0, NULL) || !receive(&welcome, &memory_fd)) return false;
  size_t size = WW_SHARED_BYTES + (size_t)welcome.value * WW_CHUNK_BYTES;
  void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
  close(memory_fd);
  if (memory == MAP_FAILED) return false;
  madvise(memory, size, MADV_DONTFORK);
  madvise(memory, size, MADV_DONTDUMP);
  ww_lanes_reset(memory, welcome.value);
  return true;
}

// A child of a process that has started CUDA cannot use CUDA, so the agent stays off in it. Any other child may still
// start CUDA, and then makes its own connection.
static void in_forked_child(void) {
  int saved = errno;
  if (fd_is_ours()) close(fd);
  fd = -1;
  tid = 0;
  timeout_ns = WW_STARTUP_TIMEOUT_NS;
  connecting = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  forked = cuda_started;
  state = forked ? OFF : FRESH;
  errno = saved;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, in_forked_child); }

void ww_note_cuda_started(void) { cuda_started = true; }

bool ww_forked(void) { return forked; }

// Acquire pairs with the store in ww_connect, which publishes the lanes.
bool ww_connected(void) { return atomic_load_explicit(&state, memory_order_acquire) == LIVE; }

bool ww_connect(void) {
  if (atomic_load_explicit(&state, memory_order_relaxed) == FRESH) {
    int saved = errno;
    pthread_mutex_lock(&connecting);
    if (state == FRESH) {
      if (dial() && greet()) state = LIVE;
      else ww_disconnect();
    }
    pthread_mutex_unlock(&connecting);
    errno = saved;
  }
  return ww_connected();
}

// The memory stays mapped and the descriptor open, because other threads may be
// using both.
void ww_disconnect(void) {
  state = OFF;
  if (fd_is_ours()) shutdown(fd, SHUT_RDWR);
}

// If the program has closed the socket, the agent cannot tell whether the collector is alive. It carries on, and at
// worst fills a buffer that nobody reads.
bool ww_collector_alive(void) {
  struct pollfd p = {.fd = fd, .events = POLLRDHUP};
  if (fd_is_ours() && poll(&p, 1, 0) > 0 && p.revents & (POLLRDHUP | POLLHUP)) ww_disconnect();
  return ww_connected();
}
