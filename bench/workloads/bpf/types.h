/* Each program here is built for BPF and natively, and is given the same capture file. */
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

u64 run(const u8 *data, u64 size);
