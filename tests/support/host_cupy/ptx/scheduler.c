// Runs a grid on one core: block by block, and within a block warp by warp up to each barrier.
// It follows threads.h.

typedef Status (*RunThread)(Block *, Thread *);

// Runs the lanes until each has finished or waits for the block.
static Status run_warp(RunThread run_thread, Block *block, Thread *lanes, u32 count) {
  for (;;) {
    pred waits_for_warp = 0, waits_for_block = 0;
    for (Thread *lane = lanes; lane < lanes + count; lane++) {
      if (lane->status == FINISHED) continue;
      lane->status = run_thread(block, lane);
      if (lane->status >= TRAPPED) return lane->status;
      waits_for_warp |= lane->status == WAITS_FOR_WARP;
      waits_for_block |= lane->status == WAITS_FOR_BLOCK;
    }
    if (!waits_for_warp) return waits_for_block ? WAITS_FOR_BLOCK : FINISHED;
    if (waits_for_block) return DEADLOCKED;
  }
}

static Status run_block(RunThread run_thread, Block *block, Thread *threads, u32 count) {
  for (u32 i = 0; i < count; i++) {
    threads[i].resume_at = 0;
    threads[i].status = WAITS_FOR_BLOCK;  // The start is a barrier like any other.
  }
  for (pred waiting = 1; waiting;) {
    waiting = 0;
    for (u32 first = 0; first < count; first += WARP_SIZE) {
      u32 lanes = count - first < WARP_SIZE ? count - first : WARP_SIZE;
      Status status = run_warp(run_thread, block, threads + first, lanes);
      if (status >= TRAPPED) return status;
      waiting |= status == WAITS_FOR_BLOCK;
    }
  }
  return FINISHED;
}

// Returns FINISHED or the first fault.
Status launch(RunThread run_thread, const u32 grid[3], const u32 size[3], void **parameters) {
  Block block = {parameters, {grid[0], grid[1], grid[2]}, {size[0], size[1], size[2]}};
  Thread threads[MAX_THREADS];
  u32 count = 0;
  for (u32 z = 0; z < size[2]; z++)
    for (u32 y = 0; y < size[1]; y++)
      for (u32 x = 0; x < size[0]; x++, count++) threads[count] = (Thread){{x, y, z}, count};

  for (block.index[2] = 0; block.index[2] < grid[2]; block.index[2]++)
    for (block.index[1] = 0; block.index[1] < grid[1]; block.index[1]++)
      for (block.index[0] = 0; block.index[0] < grid[0]; block.index[0]++) {
        Status status = run_block(run_thread, &block, threads, count);
        if (status != FINISHED) return status;
      }
  return FINISHED;
}
