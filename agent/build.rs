fn main() {
    // The job's code keeps pointers into the agent, so a `dlclose` must not unload it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
