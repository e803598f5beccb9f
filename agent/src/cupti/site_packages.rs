//! The folders that the interpreter imports from, by the rules of its `site` module.
//!
//! Python cannot be asked, as `cuInit` may run without the GIL. So `.pth` files and changes to `sys.path` are
//! not seen.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::got::Image;
use crate::loader::Library;

struct Venv {
    prefix: PathBuf,
    configuration: String,
}

pub fn is_python() -> bool {
    Library::GLOBAL.address(c"Py_GetVersion").is_some() || !Image::paths("libpython3").is_empty()
}

/// In the order of `sys.path`.
pub fn of_interpreter() -> Vec<PathBuf> {
    let version = version();
    let version = version.as_deref();
    let mut folders = Vec::new();
    if !is_flag_set(c"Py_IgnoreEnvironmentFlag") {
        let python_path = env::var_os("PYTHONPATH").unwrap_or_default();
        let entries = env::split_paths(&python_path).filter(|entry| entry != Path::new(""));
        folders.extend(entries.map(|entry| from_first_folder(&entry)));
    }
    let mut base = prefix_of_program();
    if let Some(venv) = Venv::find() {
        folders.extend(under(&venv.prefix, version));
        if venv
            .setting("include-system-site-packages")
            .is_some_and(|value| !value.eq_ignore_ascii_case("true"))
        {
            return folders;
        }
        base = venv.setting("home").and_then(|home| Path::new(home).parent()).map(Into::into).or(base);
    }
    if let Some(user_base) = user_base().filter(|_| version.is_some()) {
        folders.extend(under(&user_base, version));
    }
    if let Some(base) = base {
        folders.extend(under(&base, version));
    }
    folders
}

/// `version` is a name such as `python3.12`. Without it, any will do.
pub fn under(prefix: &Path, version: Option<&str>) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    // Debian's and Red Hat's interpreters have the first two.
    for lib in ["local/lib", "local/lib64", "lib", "lib64"] {
        for entry in prefix.join(lib).read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let is_python = name.as_bytes().starts_with(b"python3");
            if is_python && version.is_none_or(|version| name == version || name == "python3") {
                folders.extend(["site-packages", "dist-packages"].map(|last| entry.path().join(last)));
            }
        }
    }
    folders
}

/// Where the program is installed, such as a conda environment. A venv's link leads out of the venv.
pub fn prefix_of_program() -> Option<PathBuf> {
    Some(env::current_exe().ok()?.parent()?.parent()?.into())
}

fn version() -> Option<String> {
    let file = match Image::paths("libpython3.").first() {
        Some(library) => PathBuf::from(OsStr::from_bytes(library.to_bytes())),
        None => env::current_exe().ok()?,
    };
    let name = file.file_name()?.to_str()?.trim_start_matches("lib").split(".so").next()?;
    name.starts_with("python3.").then(|| name.into())
}

fn user_base() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if is_flag_set(c"Py_NoUserSiteDirectory") || variable("PYTHONNOUSERSITE").is_some() {
        return None;
    }
    variable("PYTHONUSERBASE").or_else(|| Some(variable("HOME")?.join(".local")))
}

/// For the variables in which the interpreter notes `-E`, `-s` and `-I`.
fn is_flag_set(name: &CStr) -> bool {
    // SAFETY: each is an `int` that is set before any code of the job's runs.
    Library::GLOBAL.address(name).is_some_and(|flag| unsafe { *(flag as *const c_int) } != 0)
}

/// `chdir` leaves `PWD` as the shell set it, so that is the folder that a relative path was meant for.
fn from_first_folder(path: &Path) -> PathBuf {
    let from_shell = env::var_os("PWD").map(|folder| Path::new(&folder).join(path));
    from_shell.filter(|path| path.exists()).unwrap_or_else(|| path.into())
}

/// The file that was executed, with its links. A job can overwrite its arguments, but does not touch this.
fn executed_file() -> Option<PathBuf> {
    // SAFETY: the kernel has put a C string there, which lasts as long as the process.
    let name = unsafe { CStr::from_ptr((libc::getauxval(libc::AT_EXECFN) as *const c_char).as_ref()?) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

impl Venv {
    /// After a `#!` line, the first argument is the interpreter, and the executed file is the script.
    fn find() -> Option<Self> {
        let first_argument = env::args_os().next().map(PathBuf::from).filter(|path| path.iter().count() > 1);
        let program = first_argument.map(|path| from_first_folder(&path)).filter(|path| path.is_file());
        let program = program.or_else(|| Some(from_first_folder(&executed_file()?)))?;
        let prefix = program.parent()?.join("..");
        let configuration = fs::read_to_string(prefix.join("pyvenv.cfg")).ok()?;
        Some(Self { prefix, configuration })
    }

    fn setting(&self, name: &str) -> Option<&str> {
        let mut settings = self.configuration.lines().filter_map(|line| line.split_once('='));
        settings.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    }
}
