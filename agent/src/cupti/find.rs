//! Where CUPTI may be. Only PyTorch and JAX bring it along.
//!
//! A process has one library for each soname. If the agent loaded another release than the one that a later
//! `import torch` needs, PyTorch would be given that, and could fail to load.
#![allow(unsafe_code)]

use std::env;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::path::{self, Path, PathBuf};

use super::site_packages;
use crate::got::Image;
use crate::loader::Library;
use crate::settings;

const NAMES: [&str; 5] =
    ["libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8", "libcupti.so.11.7", "libcupti.so"];
const IN_SITE_PACKAGES: [&str; 3] = ["torch/lib", "nvidia/cu13/lib", "nvidia/cuda_cupti/lib"];
const IN_TOOLKIT: [&str; 3] = ["extras/CUPTI/lib64", "lib64", "lib"];
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64"];

/// An override, the copy that is loaded already, the interpreter's own, or any other.
pub fn cupti() -> Option<Library> {
    if let Some(path) = settings::variable("GPULEAK_CUPTI").map(PathBuf::from) {
        // PyTorch may load a wheel's copy by its path, and then rely on its soname.
        let is_in_wheel =
            path.parent().is_some_and(|folder| IN_SITE_PACKAGES.iter().any(|end| folder.ends_with(end)));
        return if is_in_wheel { load(path) } else { load_without_soname(path) };
    }
    if let Some(loaded) = Image::paths("libcupti").first() {
        return Library::loaded(loaded);
    }
    // What is asked for by name stays known by that name, so a Python process never asks that way.
    let first_choice = if site_packages::is_python() {
        own_copy().and_then(load)
    } else {
        NAMES.iter().find_map(|name| load(name.into()))
    };
    first_choice.or_else(|| copies_in(other_folders()).find_map(load_without_soname))
}

/// The one that `import torch` would load: beside PyTorch, or else the first on the interpreter's path.
fn own_copy() -> Option<PathBuf> {
    let mut sites = site_packages::of_interpreter();
    if let Some(index) = sites.iter().position(|site| site.join("torch").is_dir()) {
        sites[..=index].rotate_right(1);
    }
    copies_in(wheel_folders(sites)).next()
}

fn other_folders() -> Vec<PathBuf> {
    let variables = |names: [&str; 2]| names.map(env::var_os).into_iter().flatten().map(PathBuf::from);
    let loader_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders: Vec<_> = env::split_paths(&loader_path).filter(|folder| folder.is_absolute()).collect();
    for environment in variables(["VIRTUAL_ENV", "CONDA_PREFIX"]) {
        folders.extend(wheel_folders(site_packages::under(&environment, None)));
        folders.push(environment.join("lib"));
    }
    folders.extend(site_packages::prefix_of_program().map(|prefix| prefix.join("lib")));
    for toolkit in variables(["CUDA_HOME", "CUDA_PATH"]).chain(["/usr/local/cuda".into()]) {
        folders.extend(IN_TOOLKIT.map(|inside| toolkit.join(inside)));
    }
    folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
    folders
}

fn wheel_folders(sites: Vec<PathBuf>) -> Vec<PathBuf> {
    sites.iter().flat_map(|site| IN_SITE_PACKAGES.map(|inside| site.join(inside))).collect()
}

fn copies_in(folders: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> {
    let paths = folders.into_iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
    paths.filter(|path| path.is_file()).filter_map(|path| path::absolute(path).ok())
}

fn c_string(path: PathBuf) -> Option<CString> {
    CString::new(path.into_os_string().into_vec()).ok()
}

fn load(path: PathBuf) -> Option<Library> {
    Library::load(&c_string(path)?)
}

/// The job then finds the file that it would have found without gpuleak, whether that is this one or not.
fn load_without_soname(path: PathBuf) -> Option<Library> {
    let is_bare_name = path.parent() == Some(Path::new(""));
    let path: &CStr = &c_string(path)?;
    if let Some(the_jobs) = Library::loaded(path) {
        return Some(the_jobs);
    }
    let library = Library::load(path)?;
    // SAFETY: a `Library` stays loaded.
    if !is_bare_name && let Some(image) = unsafe { Image::at(path) } {
        image.hide_soname();
    }
    Some(library)
}
