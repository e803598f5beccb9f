//! Works out whose code a native frame is.

use gpuleak_format::Origin;

/// Between Python and a C function, and below `main`.
const PLUMBING_LIBRARIES: [&str; 3] = ["libffi", "_ctypes.", "_cffi_backend."];
const SYSTEM_LIBRARIES: [&str; 4] = ["libc.so", "libc-2.", "libpthread", "ld-linux"];
const CUDA_RUNTIME: &str = "libcudart";

pub fn is_plumbing(library: &str, function: Option<&str>) -> bool {
    let is_python = library
        .strip_prefix("python")
        .is_some_and(|rest| rest.chars().all(|digit| "0123456789.".contains(digit)));
    PLUMBING_LIBRARIES.iter().chain(&SYSTEM_LIBRARIES).any(|start| library.starts_with(start))
        || is_python
        || function == Some("_start")
}

/// `installed` is the origin that the library's own path has. Only code with lines can be the user's.
pub fn origin(library: &str, installed: Origin, library_path: &str, source: Option<&str>) -> Origin {
    let is_system =
        ["/usr/lib", "/lib", "/usr/local/cuda"].iter().any(|folder| library_path.starts_with(folder));
    let is_in = |parts: &[&str]| source.is_some_and(|source| parts.iter().any(|part| source.contains(part)));
    match installed {
        _ if library.starts_with(CUDA_RUNTIME) => Origin::Framework,
        Origin::User if source.is_some_and(|source| source.starts_with("library/")) => Origin::Standard,
        Origin::User if is_in(&["/rustc/", "/lib/rustlib/", "/include/c++/", "/usr/include/"]) => {
            Origin::Standard
        }
        Origin::User
            if is_in(&[
                "/registry/src/",
                "/git/checkouts/",
                "/site-packages/",
                "/cuda/include/",
                "/targets/x86_64-linux/",
            ]) =>
        {
            Origin::Library
        }
        Origin::User if is_system || source.is_none() => Origin::Library,
        origin => origin,
    }
}

/// For a dependency's source: from its own folder on.
pub fn short_source(source: &str) -> Option<&str> {
    let after = |marker, folders| {
        source.split_once(marker).and_then(|(_, rest)| rest.splitn(folders + 1, '/').nth(folders))
    };
    after("/registry/src/", 1)
        .or(after("/rustc/", 1))
        .or(after("/lib/rustlib/src/", 1))
        .or(after("/site-packages/", 0))
}
