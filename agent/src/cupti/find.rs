//! Where CUPTI may be. Only PyTorch and JAX bring it along.
#![allow(unsafe_code)]

use std::env;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::got::Image;
use crate::loader::Library;

const SONAMES: [&str; 3] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so"];

/// An override, the copy that is loaded already, the one on the loader's path, a wheel's, or a toolkit's.
pub fn cupti() -> Option<Library> {
    let load = |path: &Path| Library::load(&CString::new(path.as_os_str().as_bytes()).ok()?);
    if let Some(path) = env::var_os("GPULEAK_CUPTI") {
        return load(path.as_ref());
    }
    // SAFETY: the library is pinned straight away.
    let loaded = unsafe { Image::find("libcupti") }.and_then(|image| Library::loaded(image.path));
    let in_folder = |folder: PathBuf| SONAMES.iter().find_map(|name| load(&folder.join(name)));
    loaded.or_else(|| in_folder(PathBuf::new())).or_else(|| folders().find_map(in_folder))
}

fn folders() -> impl Iterator<Item = PathBuf> {
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let pythons =
        environments.flat_map(|prefix| prefix.join("lib").read_dir().into_iter().flatten().flatten());
    let wheels = pythons.flat_map(|python| {
        ["cu13", "cuda_cupti"].map(|name| python.path().join("site-packages/nvidia").join(name).join("lib"))
    });
    let toolkits =
        ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env::var_os).chain(["/usr/local/cuda".into()]);
    wheels.chain(
        toolkits.flat_map(|root| ["extras/CUPTI/lib64", "lib64"].map(|inside| Path::new(&root).join(inside))),
    )
}
