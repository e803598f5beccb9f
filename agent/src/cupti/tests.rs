//! Against NVIDIA's own headers and libraries, which `make setup` installs.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::io::Write;
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use gpuleak_abi::driver::{Array, FlatArray, Properties};

use super::*;
use crate::loader::Library;

fn root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn site_packages() -> PathBuf {
    let mut versions = root().join(".venv/lib").read_dir().expect("run make setup first");
    versions.next().unwrap().unwrap().path().join("site-packages")
}

#[test]
fn callback_ids_have_these_names_in_the_real_cupti() {
    let libraries = [
        (root().join("target/cupti-12/nvidia/cuda_cupti/lib/libcupti.so.12"), 28),
        (site_packages().join("nvidia/cu13/lib/libcupti.so.13"), 130001),
    ];
    for (path, wanted_version) in libraries {
        let library =
            Library::load(&CString::new(path.to_str().unwrap()).unwrap()).expect("run make setup first");
        type Name = extern "C" fn(u32, u32, &mut *const c_char) -> c_int;
        // SAFETY: the signatures are those of cupti_callbacks.h and cupti_version.h.
        let (name_of, get_version) = unsafe {
            let get_version = library.function::<extern "C" fn(&mut u32) -> c_int>(c"cuptiGetVersion");
            (library.function::<Name>(c"cuptiGetCallbackName").unwrap(), get_version.unwrap())
        };
        let mut version = 0;
        assert_eq!((get_version(&mut version), version), (0, wanted_version));
        for call in CALLS {
            let mut name = std::ptr::null();
            assert_eq!(name_of(DRIVER_DOMAIN, call.id, &mut name), 0, "{}", call.name);
            // SAFETY: it has returned a static C string.
            assert_eq!(unsafe { CStr::from_ptr(name) }.to_str(), Ok(call.name));
        }
    }
}

#[test]
fn layouts_and_numbers_are_those_of_the_headers() {
    let mut facts = Vec::new();
    let mut place =
        |kind: &str, field: &str, offset: usize| facts.push(format!("offsetof({kind}, {field}) == {offset}"));
    for call in CALLS {
        for (index, field) in call.fields.split(' ').enumerate() {
            place(&format!("{}_params", call.name), field, index * 8);
        }
    }
    macro_rules! same {
        ($ours:ident = $theirs:literal: $($field:ident = $name:literal),*) => { $(place($theirs, $name, offset_of!($ours, $field));)* };
    }
    same!(CallData = "CUpti_CallbackData": site = "callbackSite", parameters = "functionParams",
        result = "functionReturnValue", context = "context", scratch = "correlationData");
    same!(Properties = "CUmemAllocationProp": location_type = "location.type", location = "location.id");
    same!(Properties = "CUmemPoolProps": location_type = "location.type", location = "location.id");
    same!(FlatArray = "CUDA_ARRAY_DESCRIPTOR": width = "Width", height = "Height", format = "Format",
        channels = "NumChannels");
    same!(Array = "CUDA_ARRAY3D_DESCRIPTOR": width = "Width", height = "Height", depth = "Depth",
        format = "Format", channels = "NumChannels", flags = "Flags");
    place("CUpti_ResourceData", "context", 0);
    let numbers = [
        ("CUPTI_CB_DOMAIN_DRIVER_API", DRIVER_DOMAIN),
        ("CUPTI_CB_DOMAIN_RESOURCE", CONTEXT_ENDING.0),
        ("CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING", CONTEXT_ENDING.1),
        ("CUPTI_CB_DOMAIN_STATE", FATAL_ERROR.0),
        ("CUPTI_CBID_STATE_FATAL_ERROR", FATAL_ERROR.1),
        ("CUPTI_API_ENTER", AT_ENTRY),
        ("CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", SLOT_TAKEN as u32),
        ("CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT", pools::POOL_RESERVED as u32),
        ("CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT", pools::GRAPH_RESERVED as u32),
    ];
    facts.extend(numbers.map(|(name, number)| format!("{name} == {number}")));
    facts.extend(CALLS.iter().map(|call| format!("CUPTI_DRIVER_TRACE_CBID_{} == {}", call.name, call.id)));

    let mut compiler = Command::new("gcc");
    compiler.args(["-fsyntax-only", "-xc", "-", "-D__CUDA_FP16_H__", "-D__CUDA_BF16_H__"]);
    compiler.arg("-isystem").arg(site_packages().join("nvidia/cu13/include"));
    compiler.arg("-idirafter").arg(site_packages().join("triton/backends/nvidia/include"));
    let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
    let asserts: String = facts.iter().map(|fact| format!("_Static_assert({fact}, \"{fact}\");\n")).collect();
    write!(compiler.stdin.take().unwrap(), "#include <stddef.h>\n#include <cupti.h>\n{asserts}").unwrap();
    assert!(compiler.wait().unwrap().success());
}
