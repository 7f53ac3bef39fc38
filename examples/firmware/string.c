#include "string.h"

typedef unsigned char byte_t;

void *memcpy(void *to, const void *from, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) ((byte_t *)to)[i] = ((const byte_t *)from)[i];
  return to;
}

void *memset(void *to, int byte, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) ((byte_t *)to)[i] = byte;
  return to;
}

void *memchr(const void *in, int byte, size_t bytes) {
  for (const byte_t *at = in; bytes--; ++at)
    if (*at == byte) return (void *)at;
  return NULL;
}

int memcmp(const void *a, const void *b, size_t bytes) {
  for (const byte_t *x = a, *y = b; bytes--; ++x, ++y)
    if (*x != *y) return *x - *y;
  return 0;
}

int strcmp(const char *a, const char *b) {
  while (*a && *a == *b) ++a, ++b;
  return (byte_t)*a - (byte_t)*b;
}
