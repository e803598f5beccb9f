//! Compiles the probes, with the shared definitions written as C.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

macro_rules! shared {
    (
        constants { $($constant:ident = $value:literal;)* }
        structs { $($name:ident { $($field:ident: $kind:ident $([$count:literal])?),* })* }
    ) => {
        fn header() -> Result<String, std::fmt::Error> {
            let mut text = String::new();
            $(writeln!(text, "#define {} {}", stringify!($constant), $value)?;)*
            $(
                writeln!(text, "typedef struct {{")?;
                $(writeln!(text, "  {};", stringify!($kind $field $([$count])?))?;)*
                writeln!(text, "}} {};", stringify!($name))?;
            )*
            Ok(text)
        }
    };
}
include!("src/shared.rs");

fn main() {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-env-changed=CLANG");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(out.join("shared.h"), header().unwrap()).unwrap();
    let status = Command::new(env::var_os("CLANG").unwrap_or("clang".into()))
        .args(["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-fdebug-compilation-dir=.", "-Wall", "-Werror"])
        .args(["-c", "c/probes.c", "-idirafter", "/usr/include/x86_64-linux-gnu", "-I"])
        .arg(env::var_os("DEP_BPF_INCLUDE").unwrap())
        .arg("-I")
        .arg(&out)
        .arg("-o")
        .arg(out.join("probes.o"))
        .status()
        .expect(
            "building gpuleak needs clang; on Debian or Ubuntu: apt-get install clang libelf-dev zlib1g-dev",
        );
    assert!(status.success(), "the probes did not compile");
    link_statically(&out.join("archives"));
}

/// The user's machine need not have libelf. The linker takes the archives because it finds this folder first.
fn link_statically(folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    for name in ["libelf.a", "libz.a"] {
        let compiler = env::var_os("CC").unwrap_or("cc".into());
        let found = Command::new(compiler).arg(format!("-print-file-name={name}")).output().unwrap().stdout;
        if fs::copy(String::from_utf8_lossy(&found).trim(), folder.join(name)).is_err() {
            println!("cargo::warning={name} was not found, so gpuleak will need the shared library");
        }
    }
    println!("cargo::rustc-link-search=native={}", folder.display());
}
