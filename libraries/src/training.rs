//! What libraries keep for training: an optimizer's state, and the tensors that they hang on a weight.

use std::ffi::CStr;

/// Attributes of a parameter that hold a part of it, or a form of it: DeepSpeed's, FSDP's and bitsandbytes'.
pub const WEIGHT_ATTRIBUTES: [&CStr; 4] = [c"ds_tensor", c"_local_shard", c"_full_param_padded", c"SCB"];
/// Those that hold its gradient: Megatron's and FSDP's.
pub const GRADIENT_ATTRIBUTES: [&CStr; 2] = [c"main_grad", c"_saved_grad_shard"];
/// A parameter with one of these changes its size as FSDP or DeepSpeed gathers it.
pub const RESIZED_WEIGHT_ATTRIBUTES: [&CStr; 3] = [c"_local_shard", c"_fsdp_flattened", c"ds_tensor"];

/// A class's module and name, how many tensors like a weight it always keeps, the options that add one each, and
/// how many its `foreach` step makes for a moment.
const OPTIMIZERS: &[(&str, &str, u64, &[&CStr], u64)] = &[
    ("torch.optim", "Adam", 2, &[c"amsgrad"], 1),
    ("torch.optim", "AdamW", 2, &[c"amsgrad"], 1),
    ("torch.optim", "Adamax", 2, &[], 1),
    ("torch.optim", "NAdam", 2, &[], 1),
    ("torch.optim", "RAdam", 2, &[], 1),
    ("torch.optim", "Adadelta", 2, &[], 2),
    ("torch.optim", "Rprop", 2, &[], 1),
    ("torch.optim", "Adagrad", 1, &[], 2),
    ("torch.optim", "ASGD", 1, &[], 1),
    ("torch.optim", "Muon", 1, &[], 0),
    ("torch.optim", "RMSprop", 1, &[c"momentum", c"centered"], 1),
    ("torch.optim", "SGD", 0, &[c"momentum"], 0),
    ("deepspeed.ops.adam", "FusedAdam", 2, &[], 0),
];

/// The files of the optimizers that take `fused=True`, and have an 8-bit form in bitsandbytes.
pub const ADAM_FILES: [&str; 2] = ["torch/optim/adam.py", "torch/optim/adamw.py"];
/// bitsandbytes keeps the state of a weight with fewer elements in 32 bits.
pub const FEWEST_QUANTIZED_ELEMENTS: u64 = 4096;
/// A job that has frames in one of these has its optimizer's state sharded.
pub const SHARDING_FOLDERS: [&str; 3] =
    ["torch/distributed/fsdp/", "torch/distributed/optim/zero_redundancy", "deepspeed/runtime/zero/"];
/// These losses convert the logits to float32, whatever the model's dtype.
pub const FLOAT32_LOSSES: &str = "transformers/loss/";

/// How many tensors of a weight's size an optimizer has for it.
pub struct OptimizerTensors {
    pub state: u64,
    pub during_step: u64,
}

/// `option` asks the weight's group whether an option is on, or `None` if it is left to the default.
pub fn optimizer_tensors(
    module: &str,
    class: &str,
    option: impl Fn(&CStr) -> Option<bool>,
) -> Option<OptimizerTensors> {
    let &(_, _, always, options, during_step) =
        OPTIMIZERS.iter().find(|(start, name, ..)| module.starts_with(start) && *name == class)?;
    let is_on = |name: &CStr| option(name) == Some(true);
    let uses_foreach = option(c"foreach").unwrap_or(!is_on(c"fused"));
    Some(OptimizerTensors {
        state: always + options.iter().filter(|name| is_on(name)).count() as u64,
        during_step: if uses_foreach { during_step } else { 0 },
    })
}
