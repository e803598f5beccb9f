//! Forgets a buffer at each turn, as if a library took it and never freed it. `--fixed` drops it.
//!
//! Usage: cudarc-leak [--fixed] [TURNS [MILLISECONDS_PER_TURN]]

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{CudaContext, CudaStream, DriverError};

fn turn(stream: &Arc<CudaStream>, is_fixed: bool) -> Result<(), DriverError> {
    let input = stream.clone_htod(&[1.0f32; 4096])?;
    let mut output = stream.alloc_zeros::<f32>(1 << 20)?;
    stream.memcpy_dtod(&input, &mut output)?;
    if !is_fixed {
        std::mem::forget(output);
    }
    stream.synchronize()
}

fn main() -> Result<(), DriverError> {
    let is_fixed = std::env::args().any(|word| word == "--fixed");
    let mut numbers = std::env::args().filter_map(|word| word.parse().ok());
    let (turns, pause) = (numbers.next().unwrap_or(50), Duration::from_millis(numbers.next().unwrap_or(0)));
    let stream = CudaContext::new(0)?.default_stream();
    for _ in 0..turns {
        turn(&stream, is_fixed)?;
        std::thread::sleep(pause);
    }
    Ok(())
}
