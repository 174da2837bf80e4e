// Runs the threads of a launch one after another. If the kernel synchronises, each thread of a
// block has a stack of its own, and gives way to the next when it reaches a barrier.
#include <ucontext.h>

#include "include/grid.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

enum State { AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
enum Order { BACKWARD, FORWARD, SHUFFLED };

struct Thread {
  void* place[5];  // where it goes on, for __builtin_longjmp. swapcontext is a system call.
  State state;
};

Thread threads[1024 + 1], &scheduler = threads[1024], *current;
char stacks[1024][64 * 1024 + 64];  // one cache line more, or all would compete for the same ones
void (*kernel)(void**);
void** arguments;

// Which of `count` goes at a turn. Steps of a large prime visit each of them once.
unsigned long pick(unsigned long turn, unsigned long count, unsigned order) {
  if (order == SHUFFLED) return (turn * 2654435761ul + count / 2) % count;
  return order == FORWARD ? turn : count - 1 - turn;
}

dim3 position(unsigned long flat, dim3 size) {
  if (size.y * size.z == 1) return {unsigned(flat), 0, 0};
  return {unsigned(flat % size.x), unsigned(flat / size.x % size.y), unsigned(flat / size.x / size.y)};
}

Thread* queue[1024 + 1];  // the threads that run in this round, and then the scheduler
Thread** next;

[[gnu::noipa]] void go_on() {
  current = *next++;
  threadIdx = position(current - threads, blockDim);
  __builtin_longjmp(current->place, 1);
}

[[gnu::noipa]] void give_way(State state) {
  current->state = state;
  if (!__builtin_setjmp(current->place)) go_on();
}

void serve() {
  for (;;) {
    give_way(DONE);
    kernel(arguments);
  }
}

// Runs a new thread on its stack, up to where it waits for its first kernel.
[[gnu::noipa]] void start(unsigned i) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[i], 0, sizeof stacks[i]};
  makecontext(&context, serve, 0);
  current = &threads[i], next = queue, *next = &scheduler;
  if (!__builtin_setjmp(scheduler.place)) setcontext(&context);
}

// Runs the threads in `state` until each has reached a barrier or its end. Says if there were any.
bool run_round(State state, const unsigned* turns, unsigned count) {
  Thread** end = queue;
  for (unsigned turn = 0; turn < count; turn++)
    if (threads[turns[turn]].state == state) *end++ = &threads[turns[turn]];
  *end = current = &scheduler, next = queue;
  give_way(DONE);
  return end != queue;
}

void run_with_barriers(const unsigned* turns, unsigned count) {
  for (unsigned i = 0; i < count; i++)
    if (!threads[i].place[1]) start(i);
  run_round(DONE, turns, count);
  while (run_round(AT_WARP_BARRIER, turns, count) || run_round(AT_BLOCK_BARRIER, turns, count)) {}
}

}  // namespace

void __syncthreads() { give_way(AT_BLOCK_BARRIER); }
void __syncwarp(unsigned) { give_way(AT_WARP_BARRIER); }

extern "C" void run_grid(void (*function)(void**), void** given, unsigned grid_x, unsigned grid_y,
                         unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                         unsigned synchronises, unsigned order) {
  kernel = function, arguments = given;
  gridDim = {grid_x, grid_y, grid_z}, blockDim = {block_x, block_y, block_z};
  unsigned long blocks = 1ul * grid_x * grid_y * grid_z, count = block_x * block_y * block_z;
  unsigned turns[1024];
  for (unsigned turn = 0; turn < count; turn++) turns[turn] = pick(turn, count, order);
  for (unsigned long block = 0; block < blocks; block++) {
    blockIdx = position(pick(block, blocks, order), gridDim);
    if (synchronises) {
      run_with_barriers(turns, count);
      continue;
    }
    for (unsigned turn = 0; turn < count; turn++) {
      threadIdx = position(turns[turn], blockDim);
      kernel(arguments);
    }
  }
}
