use graft::bpf::BpfModule;
use graft::{ErrorKind, LinkOptions, Module, Session};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};

fn compile(source: &str) -> Vec<u8> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let path = format!(
        "{}/{}-{}.o",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id(),
        COUNT.fetch_add(1, SeqCst)
    );
    let mut compiler = Command::new("cc")
        .args(["-O2", "-fPIC", "-c", "-xc", "-", "-o", &path])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    write!(compiler.stdin.take().unwrap(), "{source}").unwrap();
    assert!(compiler.wait().unwrap().success());
    let bytes = std::fs::read(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    bytes
}

fn load<'s>(session: &'s Session, source: &str) -> graft::Result<Module<'s>> {
    unsafe { session.load("test.o", &compile(source)) }
}

fn call(module: &Module, name: &str) -> i32 {
    let function = unsafe { module.function::<extern "C" fn() -> i32>(name) };
    function.unwrap().call()
}

#[test]
fn functions_and_variables() {
    extern "C" fn twice(n: i32) -> i32 {
        2 * n
    }
    let session = Session::new().unwrap();
    session.define("twice", twice as *const _).unwrap();
    let source =
        "int twice(int), calls; double f(int *n, double x) { calls++; return twice(*n) + x; }";
    let module = load(&session, source).unwrap();
    type F = unsafe extern "C" fn(*const i32, f64) -> f64;
    assert_eq!(
        unsafe { module.function::<F>("f").unwrap().call(&4, 0.5) },
        8.5
    );
    let calls: &AtomicI32 = unsafe { module.symbol("calls").unwrap().as_ref() };
    assert_eq!(calls.load(SeqCst), 1);
    let mut names: Vec<_> = module.exports().collect();
    names.sort();
    assert_eq!(names, ["calls", "f"]);
    assert!(module.symbol("absent").is_none());
}

#[test]
fn a_provider_outlives_its_users_in_any_order_of_dropping() {
    static ENDED: AtomicI32 = AtomicI32::new(0);
    let session = Session::new().unwrap();
    session
        .define("ended", &ENDED as *const _ as *const _)
        .unwrap();
    let bytes = compile(
        "extern int ended; int one(void) { return 1; }
         __attribute__((destructor)) static void end(void) { ended++; }",
    );
    let mut link = session.link(&LinkOptions::default().publish()).unwrap();
    link.add("provider.o", &bytes);
    let provider = unsafe { link.finish() }.unwrap();
    let user = load(
        &session,
        "int one(void); int two(void) { return one() + 1; }",
    )
    .unwrap();
    drop(provider);
    assert_eq!((call(&user, "two"), ENDED.load(SeqCst)), (2, 0));
    drop(user);
    assert_eq!((session.module_count(), ENDED.load(SeqCst)), (0, 1));
}

#[test]
fn errors_have_kinds_and_the_session_goes_on() {
    let session = Session::new().unwrap();
    let error = load(
        &session,
        "int absent(void); int f(void) { return absent(); }",
    )
    .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Undefined);
    assert!(error.to_string().contains("'absent'"));
    let bytes = compile("int f(void) { return 1; }");
    let kind_of = |name, bytes| unsafe { session.load(name, bytes) }.unwrap_err().kind();
    assert_eq!(kind_of("cut.o", &bytes[..100]), ErrorKind::Malformed);
    assert_eq!(kind_of("a\0b", &bytes), ErrorKind::Usage);
    assert_eq!(
        call(&unsafe { session.load("f.o", &bytes) }.unwrap(), "f"),
        1
    );
}

#[test]
fn a_resolver_answers_fails_or_panics() {
    static NINE: i32 = 9;
    let resolver = |name: &str| match name {
        "nine" => Ok(Some(&NINE as *const _ as *const _)),
        "forbidden" => Err("not this one".into()),
        _ => panic!("unexpected"),
    };
    let session = Session::builder().resolver(resolver).build().unwrap();
    let using = |name| {
        load(
            &session,
            &format!("extern int {name}; int f(void) {{ return {name}; }}"),
        )
    };
    assert_eq!(call(&using("nine").unwrap(), "f"), 9);
    assert!(using("forbidden")
        .unwrap_err()
        .to_string()
        .contains("not this one"));
    assert!(using("other").unwrap_err().to_string().contains("panicked"));
}

#[test]
fn threads_share_a_session() {
    let session = Session::new().unwrap();
    let bytes = compile("static int n; int next(void) { return ++n; }");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for _ in 0..100 {
                    let module = unsafe { session.load("n.o", &bytes) }.unwrap();
                    assert_eq!(call(&module, "next"), 1);
                }
            });
        }
    });
    assert_eq!(session.module_count(), 0);
}

#[test]
fn native_code_is_not_run_as_bpf() {
    let session = Session::new().unwrap();
    let bytes = compile(
        "__attribute__((constructor, destructor)) static void never(void) { __builtin_trap(); }",
    );
    let error = BpfModule::load(&session, "native.o", &bytes, 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[test]
fn bpf_programs_and_maps() {
    let session = Session::new().unwrap();
    let module =
        BpfModule::load(&session, "count.bpf.o", include_bytes!("count.bpf.o"), 1000).unwrap();
    let counts = module.map("counts").unwrap();
    counts
        .insert(&64u32.to_le_bytes(), &10u64.to_le_bytes())
        .unwrap();
    assert_eq!(module.program("count").unwrap().run(&[0; 64]).unwrap(), 2);
    assert_eq!(
        counts.get(&64u32.to_le_bytes()).unwrap().unwrap(),
        11u64.to_le_bytes()
    );
    counts.remove(&64u32.to_le_bytes()).unwrap();
    assert_eq!(counts.get(&64u32.to_le_bytes()).unwrap(), None);
    assert!(counts.get(&[0]).is_err());
    let error = module
        .program("peek")
        .unwrap()
        .call([8, 0, 0, 0, 0])
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Trap);
}
