//! Links a plugin that calls back into its host.
//!
//!     echo 'void report(int); int run(int n) { report(n); return n + 1; }' >plugin.c
//!     cc -O2 -fPIC -c plugin.c && cargo run --example plugin plugin.o

extern "C" fn report(number: i32) {
    println!("the plugin reports {number}");
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("usage: plugin OBJECT")?;
    let session = graft::Session::new()?;
    session.define("report", report as *const _)?;
    // SAFETY: the user trusts the plugin, whose `run` has this type.
    let module = unsafe { session.load(&path, &std::fs::read(&path)?)? };
    let run = unsafe { module.function::<extern "C" fn(i32) -> i32>("run")? };
    println!("it returns {}", run.call(41));
    Ok(())
}
