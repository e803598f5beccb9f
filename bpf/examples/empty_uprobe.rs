//! For `make bench`: a probe that does nothing, on a process's allocator report, until standard input ends.

fn main() -> anyhow::Result<()> {
    let pid = std::env::args().nth(1).unwrap_or_default().parse()?;
    let mut tracer = gpuleak_bpf::Tracer::load()?;
    tracer.follow(pid, gpuleak_bpf::Scope::Empty)?;
    eprintln!("attached");
    std::io::read_to_string(std::io::stdin())?;
    Ok(())
}
