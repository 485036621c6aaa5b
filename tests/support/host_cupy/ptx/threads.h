// What the scheduler and a translated kernel share. No system header is included here or in
// values.h, since hundreds of kernels would each pay to parse it.

typedef __UINT8_TYPE__ u8, b8;
typedef __UINT16_TYPE__ u16, b16;
typedef __UINT32_TYPE__ u32, b32;
typedef __UINT64_TYPE__ u64, b64;
typedef unsigned __int128 u128;
typedef __INT8_TYPE__ s8;
typedef __INT16_TYPE__ s16;
typedef __INT32_TYPE__ s32;
typedef __INT64_TYPE__ s64;
typedef __int128 s128;
typedef _Bool pred;

enum { WARP_SIZE = 32, MAX_THREADS = 1024 };

// Why a thread stopped. From TRAPPED on they are faults, which kernel.py puts into words.
typedef enum {
  FINISHED = 0,
  WAITS_FOR_WARP = 1,
  WAITS_FOR_BLOCK = 2,
  TRAPPED = 3,
  MISALIGNED = 4,
  PARTIAL_WARP = 5,
  DEADLOCKED = 6,
} Status;

typedef struct {
  void **parameters;  // The address of each argument.
  u32 grid_size[3], size[3], index[3];
  u32 offered[WARP_SIZE];  // The values of the shuffle that the running warp is in.
} Block;

typedef struct {
  u32 index[3];
  u32 number;     // Its place in the block, with x counting fastest.
  u32 resume_at;  // 0 at the start, and then the point at which it last waited.
  Status status;
} Thread;
