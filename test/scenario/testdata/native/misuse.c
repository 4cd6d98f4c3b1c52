// misuse FAULT BYTES LATER frees a block, misuses it, and then frees LATER other blocks of the same size.
#include <signal.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  const char *fault = argv[1];
  size_t size = (size_t)atol(argv[2]);
  char *volatile block = malloc(size);
  free(block);
  if (strstr(fault, "write")) block[100] = 7;
  if (strstr(fault, "free")) free(block);
  if (strstr(fault, "follow")) return **(char **)block;
  for (long later = atol(argv[3]); later > 0; later--) {
    block = malloc(size);
    free(block);
  }
  if (strstr(fault, "term")) raise(SIGTERM);
  return 0;
}
