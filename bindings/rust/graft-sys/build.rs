//! Builds libgraft.a from the sources in `library`, or takes the one in `GRAFT_LIB_DIR`.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn run(command: &mut Command) {
    let status = command
        .status()
        .expect("graft-sys needs CMake and a C compiler");
    assert!(status.success(), "{command:?} failed");
}

fn build_library() -> PathBuf {
    println!("cargo:rerun-if-changed=library");
    let folder = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("library");
    run(Command::new("cmake")
        .args(["-S", "library", "-B"])
        .arg(&folder)
        .args(["-DGRAFT_LIBRARY_ONLY=ON", "-DCMAKE_BUILD_TYPE=Release"]));
    run(Command::new("cmake")
        .arg("--build")
        .arg(&folder)
        .args(["--target", "graft_static", "--parallel"])
        .arg(env::var("NUM_JOBS").unwrap()));
    folder
}

fn main() {
    println!("cargo:rerun-if-env-changed=GRAFT_LIB_DIR");
    let folder = match env::var_os("GRAFT_LIB_DIR") {
        Some(folder) => {
            let folder = PathBuf::from(folder);
            println!("cargo:rerun-if-changed={}/libgraft.a", folder.display());
            folder
        }
        None => build_library(),
    };
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-lib=static=graft");
}
