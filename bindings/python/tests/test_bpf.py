import errno
import struct

import pytest

import graft
from graft import bpf

FRAME = bytes(12) + b"\x08\x00" + bytes(50)


def declare_map(name, kind, key, value, entries=4):
    key = f"__type(key, {key});" if key else ""
    return (f"struct {{ __uint(type, BPF_MAP_TYPE_{kind}); __uint(max_entries, {entries}); {key}"
            f'__type(value, {value}); }} {name} SEC(".maps");\n')


@pytest.fixture
def typed(bpf_cc):
    return bpf.load(bpf_cc("""
        enum mode { OFF, ON, BROKEN = -1 };
        struct settings { enum mode mode; int low : 3; unsigned high : 5; char name[8];
                          __u8 mac[3]; union { __u32 word; __u16 half; }; _Bool yes; };
        struct settings settings;
        const volatile long limit = 1;
        struct key { __u16 port; __u32 address; };
        """ + declare_map("flows", "HASH", "struct key", "long", 2)
        + declare_map("counts", "PERCPU_ARRAY", "__u32", "__u64")
        + declare_map("queue", "QUEUE", None, "int") + """
        long sum(void) {
          long *flow = bpf_map_lookup_elem(&flows, &(struct key){80, 1});
          return settings.mode + settings.low + settings.high + settings.name[1] + settings.mac[2] +
                 settings.half + limit + (flow ? *flow : 0);
        }"""), cpu_count=2)


def test_values_follow_their_types(typed):
    typed.globals["settings"] = {"mode": "BROKEN", "low": -2, "high": 30, "name": "ab",
                                 "mac": [1, 2, 3], "half": 1000}
    typed.globals["limit"] = 10000
    typed.maps["flows"][{"port": 80, "address": 1}] = -100
    assert typed.program("sum").run().result == -1 - 2 + 30 + ord("b") + 3 + 1000 + 10000 - 100
    assert typed.globals["settings"] == {"mode": "BROKEN", "low": -2, "high": 30, "name": "ab",
                                         "mac": [1, 2, 3], "word": 1000, "half": 1000, "yes": False}
    assert list(typed.maps["flows"].items()) == [({"port": 80, "address": 1}, -100)]


@pytest.mark.parametrize("value, message", [
    ({"low": 4}, r"settings\.low: expected int"),
    ({"mode": "MAYBE"}, "expected enum mode"),
    ({"name": "much too long"}, r"expected char\[8\]"),
    ({"mac": [256]}, r"settings\.mac\[0\]"),
    ({"colour": 1}, "no member 'colour'"),
    (b"short", "expected struct settings"),
])
def test_a_wrong_value_names_its_place_and_type(typed, value, message):
    with pytest.raises(graft.UsageError, match=message):
        typed.globals["settings"] = value


def test_maps_fail_as_a_kernels_do(typed):
    flows, counts, queue = (typed.maps[name] for name in ("flows", "counts", "queue"))
    flows[{"port": 1}] = flows[{"port": 2}] = 0
    with pytest.raises(OSError) as raised:
        flows[{"port": 3}] = 0
    assert raised.value.errno == errno.E2BIG
    del flows[{"port": 1}]
    assert {"port": 1} not in flows and len(flows) == 1
    counts[3] = [5, 6]
    assert counts[3] == [5, 6]
    queue.push(1)
    queue.push(2)
    assert [queue.take(), queue.take()] == [1, 2]
    with pytest.raises(KeyError):
        queue.take()


def test_context_fields_and_redirects(bpf_cc):
    run = bpf.load(bpf_cc("""SEC("tc") int f(struct __sk_buff *skb) {
        skb->cb[1] = skb->mark + skb->len;
        return bpf_redirect(7, 0);
    }""")).program().run(FRAME, context={"mark": 100})
    assert run.verdict == "TC_ACT_REDIRECT"
    assert run.redirect == bpf.Redirect("device", 7)
    assert run.context["cb"] == [0, 164, 0, 0, 0]


def test_mocks(bpf_cc):
    path = bpf_cc("""extern int helpful(int) __ksym;
        SEC("xdp") int f(struct xdp_md *xdp) {
          struct bpf_fib_lookup route = {};
          long status = bpf_fib_lookup(xdp, &route, sizeof route, 0);
          bpf_printk("%ld %d", status, helpful(route.family));
          return XDP_PASS;
        }""")
    bare = bpf.load(path)
    assert len(bare.unsupported) == 2
    with pytest.raises(graft.TrapError, match="bpf_fib_lookup"):
        bare.program().run(FRAME)

    def route(call):
        assert call.packet == FRAME
        call.write(call.arguments[1], b"\x02")
        return -5
    module = bpf.load(path, helpers={"fib_lookup": route},
                      functions={"helpful": lambda call: call.arguments[0] * 10})
    module.program().run(FRAME)
    assert module.printed == ["-5 20"]
    with pytest.raises(graft.TrapError) as raised:
        module.program().run(FRAME + b"more")
    assert isinstance(raised.value.__cause__, AssertionError)


def test_tracing(bpf_cc):
    module = bpf.load(bpf_cc("""
        struct event { __u32 pid; char comm[16]; __u64 word, time; } *unused;
        struct arguments { __u64 pointer; };
        extern unsigned CONFIG_HZ __kconfig;
        struct { __uint(type, BPF_MAP_TYPE_RINGBUF); __uint(max_entries, 4096); }
            events SEC(".maps");
        SEC("tp/a/b") int f(struct arguments *context) {
          struct event event = {bpf_get_current_pid_tgid(), .time = bpf_ktime_get_ns() + CONFIG_HZ};
          bpf_get_current_comm(event.comm, 16);
          bpf_probe_read_user(&event.word, 8, (void *)context->pointer);
          return bpf_ringbuf_output(&events, &event, sizeof event, 0);
        }"""), clock=5000, kconfig={"CONFIG_HZ": 250})
    task = bpf.Task(pid=12, comm="cat", memory={1 << 40: struct.pack("<Q", 99)})
    module.program().run(context={"pointer": 1 << 40}, task=task)
    assert module.maps["events"].take_records("struct event") == [
        {"pid": 12, "comm": "cat", "word": 99, "time": 5250}]


def test_a_seed_repeats(bpf_cc):
    path = bpf_cc("long f(void) { return bpf_get_prandom_u32(); }")
    first, again, other = (bpf.load(path, seed=seed).program().run().result for seed in (1, 1, 2))
    assert first == again != other


def test_strict_mode(bpf_cc):
    path = bpf_cc("int first[2] = {1, 2}, second[2] = {3, 4}; long f(long i) { return first[i]; }")
    assert bpf.load(path).program().run(arguments=[2]).result == 3
    with pytest.raises(graft.TrapError):
        bpf.load(path, strict=True).program().run(arguments=[2])


def test_coverage(bpf_cc, tmp_path):
    module = bpf.load(bpf_cc("volatile int x;\nlong f(long n) {\n if (n)\n  x = 1;\n return 0;\n}",
                             "covered.c"), coverage=True)
    module.program().run(arguments=[0])
    module.write_lcov(tmp_path / "lcov")
    lines = (tmp_path / "lcov").read_text().splitlines()
    assert lines[0].endswith("covered.c") and {"DA:3,1", "DA:4,0"} <= set(lines)


def test_captures(bpf_cc, tmp_path):
    program = bpf.load(bpf_cc("""SEC("xdp") int f(struct xdp_md *xdp) {
        return bpf_xdp_adjust_tail(xdp, -20) ? XDP_DROP : XDP_TX;
    }""")).program()
    bpf.write_pcap(tmp_path / "in", [bpf.Packet(FRAME, 10**9 + 5), FRAME[:20]])
    runs = program.run_pcap(tmp_path / "in", tmp_path / "out")
    assert [run.verdict for run in runs] == ["XDP_TX", "XDP_DROP"]
    assert bpf.read_pcap(tmp_path / "out")[0] == (FRAME[:44], 10**9 + 5)
    clock = bpf.load(bpf_cc('SEC("xdp") int f(void *xdp) { return bpf_ktime_get_ns(); }')).program()
    assert clock.run_pcap(tmp_path / "in", follow_clock=True)[0].result == 10**9 + 5
    (tmp_path / "cut").write_bytes((tmp_path / "in").read_bytes()[:-5])
    with pytest.raises(graft.MalformedError, match="packet 2"):
        bpf.read_pcap(tmp_path / "cut")


def test_a_relocatable_object_runs_as_its_inputs_do(bpf_cc):
    merged = bpf.link_relocatable(bpf_cc("long g(long); long f(long n) { return g(n) + 1; }"),
                                  bpf_cc("long g(long n) { return 2 * n; }"))
    assert bpf.load(merged).program("f").run(arguments=[20]).result == 41


def test_memory_and_contexts_have_the_layout_of_the_target(bpf_cc):
    target = bpf_cc("struct file { long first, flags; } file;"
                    "struct event { long first; struct file *file; } event;")
    module = bpf.load(bpf_cc("""
        struct __attribute__((preserve_access_index)) file { long flags; };
        struct __attribute__((preserve_access_index)) event { struct file *file; };
        SEC("tp/a/b") int flags(struct event *event) { return event->file->flags; }
        """), btf=target)
    task = bpf.Task(memory={1 << 40: module.encode("struct file", {"flags": 7})})
    assert module.program().run(context={"file": 1 << 40}, task=task).result == 7


def test_a_context_can_end_with_an_array_of_no_length(bpf_cc):
    program = bpf.load(bpf_cc("""
        struct entry { int number; long args[]; };
        SEC("tp/a/b") int sum(struct entry *entry) { return entry->number++ + entry->args[2]; }
        """)).program()
    run = program.run(context={"number": 1, "args": [10, 20, 30]})
    assert (run.result, run.context["number"]) == (31, 2)
    with pytest.raises(graft.UsageError, match=r"args\[0\]: expected long"):
        program.run(context={"args": ["text"]})
