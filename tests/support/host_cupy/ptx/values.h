// PTX's arithmetic, where it is not C's. It follows threads.h.

#define INLINE static inline __attribute__((always_inline))
#define REINTERPRET(From, To, value) (((union { From from; To to; }){value}).to)

// read_T gives the number in a register, and bits_T rounds a number to nearest even and gives its
// bits. Only f64 keeps the payload of a NaN. The 16-bit types compute in float, which has enough
// digits that rounding a sum or a product twice does no harm.

INLINE double read_f64(u64 bits) { return REINTERPRET(u64, double, bits); }
INLINE float read_f32(u32 bits) { return REINTERPRET(u32, float, bits); }
INLINE float read_f16(u16 bits) { return REINTERPRET(u16, _Float16, bits); }
INLINE float read_bf16(u16 bits) { return read_f32((u32)bits << 16); }

INLINE u64 bits_f64(double x) { return REINTERPRET(double, u64, x); }
INLINE u32 bits_f32(float x) { return x != x ? 0x7FFFFFFF : REINTERPRET(float, u32, x); }
INLINE u16 bits_f16(double x) { return x != x ? 0x7FFF : REINTERPRET(_Float16, u16, x); }

INLINE u16 bits_bf16(double x) {
  if (x != x) return 0x7FFF;
  // Cut x down to a float and set the last bit if anything was lost, so that no false tie arises.
  float nearest = x;
  u32 bits = bits_f32(nearest) - (__builtin_fabs(nearest) > __builtin_fabs(x));
  bits |= nearest != x;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// The .ftz modifier: a subnormal float becomes the zero of its sign.
INLINE float flush(float x) {
  return __builtin_fabsf(x) < __FLT_MIN__ ? __builtin_copysignf(0, x) : x;
}

// A number wins over NaN, and -0 is below +0.
INLINE double float_min(double a, double b) {
  return b != b || a < b || (a == b && __builtin_signbit(a)) ? a : b;
}

INLINE double float_max(double a, double b) {
  return b != b || a > b || (a == b && !__builtin_signbit(a)) ? a : b;
}

// From a whole number to the nearest integer of `width` bits.
INLINE s64 saturate_s64(double x, int width, u64 for_nan) {
  s64 highest = (1ULL << (width - 1)) - 1, lowest = -highest - 1;
  return x != x ? (s64)for_nan : x >= highest ? highest : x <= lowest ? lowest : (s64)x;
}

INLINE u64 saturate_u64(double x, int width, u64 for_nan) {
  u64 highest = -1ULL >> (64 - width);
  return x != x ? for_nan : x >= highest ? highest : x <= 0 ? 0 : (u64)x;
}

// A GPU does not trap on dividing by zero, whose result is unspecified, or on overflow.
INLINE u64 quotient_u64(u64 a, u64 b) { return b == 0 ? -1ULL : a / b; }
INLINE u64 remainder_u64(u64 a, u64 b) { return b == 0 ? -1ULL : a % b; }
INLINE s64 quotient_s64(s64 a, s64 b) { return b == 0 ? -1 : b == -1 ? -a : a / b; }
INLINE s64 remainder_s64(s64 a, s64 b) { return b == 0 ? -1 : b == -1 ? 0 : a % b; }

INLINE u64 low_bits(u32 count) { return count < 64 ? (1ULL << count) - 1 : -1ULL; }

INLINE u64 extract_field_u64(u64 a, u32 start, u32 length) {
  return start < 64 ? a >> start & low_bits(length) : 0;
}

INLINE s64 extract_field_s64(s64 a, u32 start, u32 length) {
  if (length == 0) return 0;
  u32 unused = length < 64 ? 64 - length : 0;
  return (s64)((u64)(a >> (start < 64 ? start : 63)) << unused) >> unused;
}

INLINE u64 insert_field(u64 field, u64 base, u32 start, u32 length) {
  if (start >= 64) return base;
  u64 mask = low_bits(length) << start;
  return (base & ~mask) | (field << start & mask);
}

// Each hex digit of `choices` picks one of eight bytes. Its top bit asks for that byte's sign.
INLINE u32 permute_bytes(u32 low, u32 high, u32 choices) {
  u64 bytes = (u64)high << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; i++) {
    u32 choice = choices >> 4 * i;
    s8 byte = bytes >> 8 * (choice & 7);
    result |= (u32)(u8)(choice & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return result;
}

typedef enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX } ShuffleMode;
typedef struct { int lane; pred in_range; } Source;

// The lane that a thread takes its value from, which is its own if the other is out of range.
// `bounds` holds a limit in bits 0-4, and in bits 8-12 a mask that cuts the warp into segments.
INLINE Source shuffle_source(ShuffleMode mode, u32 thread, u32 operand, u32 bounds) {
  int own = thread % WARP_SIZE, b = operand & 31, segment_mask = bounds >> 8 & 31;
  int first = own & segment_mask, limit = first | (bounds & 31 & ~segment_mask);
  int lane = mode == SHUFFLE_UP     ? own - b
             : mode == SHUFFLE_DOWN ? own + b
             : mode == SHUFFLE_BFLY ? own ^ b
                                    : first | (b & ~segment_mask);
  pred in_range = mode == SHUFFLE_UP ? lane >= limit : lane <= limit;
  return (Source){in_range ? lane : own, in_range};
}
