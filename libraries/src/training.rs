//! What libraries keep for training: an optimizer's state, and the tensors that they hang on a weight.

use std::ffi::CStr;

/// Attributes of a parameter that hold a part of it, or a form of it: DeepSpeed's, FSDP's and bitsandbytes'.
pub const WEIGHT_ATTRIBUTES: [&CStr; 4] = [c"ds_tensor", c"_local_shard", c"_full_param_padded", c"SCB"];
/// Those that hold its gradient: Megatron's and FSDP's.
pub const GRADIENT_ATTRIBUTES: [&CStr; 2] = [c"main_grad", c"_saved_grad_shard"];
/// A parameter with one of these changes its size as FSDP or DeepSpeed gathers it.
pub const RESIZED_WEIGHT_ATTRIBUTES: [&CStr; 3] = [c"_local_shard", c"_fsdp_flattened", c"ds_tensor"];

/// A class's module and name, how many tensors like a weight it always keeps, and the options that add one each.
const OPTIMIZERS: &[(&str, &str, u64, &[&CStr])] = &[
    ("torch.optim", "Adam", 2, &[c"amsgrad"]),
    ("torch.optim", "AdamW", 2, &[c"amsgrad"]),
    ("torch.optim", "Adamax", 2, &[]),
    ("torch.optim", "NAdam", 2, &[]),
    ("torch.optim", "RAdam", 2, &[]),
    ("torch.optim", "Adadelta", 2, &[]),
    ("torch.optim", "Rprop", 2, &[]),
    ("torch.optim", "Adagrad", 1, &[]),
    ("torch.optim", "ASGD", 1, &[]),
    ("torch.optim", "Muon", 1, &[]),
    ("torch.optim", "RMSprop", 1, &[c"momentum", c"centered"]),
    ("torch.optim", "SGD", 0, &[c"momentum"]),
    ("deepspeed.ops.adam", "FusedAdam", 2, &[]),
];

/// How many tensors of a weight's size an optimizer keeps for it. `is_set` asks the weight's group for an option.
pub fn state_tensors(module: &str, class: &str, is_set: impl Fn(&CStr) -> bool) -> Option<u64> {
    let (_, _, always, options) =
        OPTIMIZERS.iter().find(|(start, name, ..)| module.starts_with(start) && *name == class)?;
    Some(always + options.iter().filter(|option| is_set(option)).count() as u64)
}
