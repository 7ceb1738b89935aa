/* Allocators for NumPy and Halide that put each block against a page that no one may touch. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { KEPT_PAGES = 64, HALIDE_ALIGNMENT = 128 };

/* A mapping is a page for this, a guard page, the block's pages and another guard page. */
typedef struct Head {
    size_t pages, size;
    struct Head *next;
} Head;

int fence_is_before; /* a block can lie against only one of its guards */
static Head *unused[KEPT_PAGES]; /* by their pages: mapping each anew would take most of the time */

static Head *head_of(void *block) {
    size_t page = getpagesize();
    return (Head *)((uintptr_t)block / page * page - 2 * page);
}

static void *place(size_t size, int zeroed) {
    size_t page = getpagesize();
    if (size > SIZE_MAX / 2) return NULL;
    size += !size;
    size_t pages = (size + page - 1) / page;
    Head *head = pages < KEPT_PAGES ? unused[pages] : NULL;
    int is_fresh = !head;
    if (is_fresh) {
        head = mmap(NULL, (pages + 3) * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (head == MAP_FAILED) return NULL;
        if (mprotect((char *)head + page, page, PROT_NONE)) abort();
        if (mprotect((char *)head + (pages + 2) * page, page, PROT_NONE)) abort();
    } else {
        unused[pages] = head->next;
    }
    head->pages = pages, head->size = size;
    char *block = (char *)head + 2 * page + (fence_is_before ? 0 : pages * page - size);
    return zeroed && !is_fresh ? memset(block, 0, size) : block;
}

void *fence_malloc(void *context, size_t size) { return place(size, 0); }

void *fence_calloc(void *context, size_t count, size_t size) { return place(count * size, 1); }

void fence_free(void *context, void *block) {
    if (!block) return;
    Head *head = head_of(block);
    if (head->pages < KEPT_PAGES) {
        head->next = unused[head->pages], unused[head->pages] = head;
    } else {
        munmap(head, (head->pages + 3) * getpagesize());
    }
}

void *fence_realloc(void *context, void *old, size_t size) {
    void *block = place(size, 0);
    if (block && old) {
        memcpy(block, old, head_of(old)->size < size ? head_of(old)->size : size);
        fence_free(context, old);
    }
    return block;
}

/* Halide wants whole vectors, and may read 8 bytes past its scratch memory. */
void *fence_halide_malloc(void *context, size_t size) {
    return place((size + 8 + HALIDE_ALIGNMENT - 1) / HALIDE_ALIGNMENT * HALIDE_ALIGNMENT, 0);
}

struct {
    char name[127];
    uint8_t version;
    void *context, *malloc, *calloc, *realloc, *free;
} fence_numpy_handler = {"fence", 1, NULL, fence_malloc, fence_calloc, fence_realloc, fence_free};
