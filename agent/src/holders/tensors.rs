//! Asks tensors and autograd nodes what the garbage collector cannot see of them.
#![allow(unsafe_code)]

use rustc_hash::FxHashMap;

use super::access::Access;
use super::changing::{Part, is_settled};
use super::kinds::Kind;
use super::saved;
use crate::python::{Function, Getter, Object, Owned};

/// A reference that lives in PyTorch's C++.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Base,
    Grad,
    GradFn,
    /// From an autograd node.
    Graph,
}

pub enum Memory {
    Cuda(u64),
    /// On a GPU, at an address that cannot be asked for.
    Opaque,
    Elsewhere,
}

/// While it lives, no `__torch_function__` of the user's runs on this thread.
pub struct Tensors<'a> {
    class: Object<'a>,
    guard: Object<'a>,
    is_cuda: Getter<'a>,
    is_leaf: Getter<'a>,
    retains_grad: Getter<'a>,
    base: Getter<'a>,
    grad: Getter<'a>,
    grad_fn: Getter<'a>,
    shape: Getter<'a>,
    element_size: Function<'a>,
    address_of_tensor: Option<Function<'a>>,
    dtypes: Object<'a>,
    saved_by_class: FxHashMap<usize, Vec<Getter<'a>>>,
}

fn number(value: Option<Owned>) -> Option<u64> {
    value?.get().number()
}

fn is_true(value: Option<Owned>) -> bool {
    value.is_some_and(|value| value.get().is_true())
}

/// Up to PyTorch 2.9, an object that Python has let go of only borrows its C++ half, which any thread can destroy
/// without the GIL.
pub fn is_borrowing(object: Object, kind: Kind) -> bool {
    let is_tensor_or_storage =
        matches!(kind, Kind::Tensor | Kind::Parameter | Kind::WrapperTensor | Kind::Storage);
    // SAFETY: `cdata` follows their header. It starts with `MaybeOwned`'s flag, or is a pointer, which is even.
    is_tensor_or_storage && unsafe { (object.address() as *const usize).add(2).cast::<u8>().read() } == 1
}

impl<'a> Tensors<'a> {
    pub fn new(scan_inputs: Object<'a>) -> Option<Self> {
        let class = scan_inputs.entry(c"TensorBase")?;
        let guard = scan_inputs.entry(c"no_torch_function")?;
        let getter = |name| Getter::of(class, name);
        let is_cuda = getter(c"is_cuda")?;
        let is_leaf = getter(c"is_leaf")?;
        let retains_grad = getter(c"retains_grad")?;
        let shape = getter(c"shape")?;
        let base = getter(c"_base")?;
        let grad = getter(c"grad")?;
        let grad_fn = getter(c"grad_fn")?;
        let element_size = Function::method(class, c"element_size")?;
        let dtypes = scan_inputs.entry(c"dtypes")?;
        Function::method(guard.class(), c"__enter__")?.call([guard])?;
        Some(Self {
            class,
            guard,
            is_cuda,
            is_leaf,
            retains_grad,
            shape,
            base,
            grad,
            grad_fn,
            element_size,
            address_of_tensor: scan_inputs.entry(c"address_of_tensor").and_then(Function::from),
            dtypes,
            saved_by_class: FxHashMap::default(),
        })
    }

    pub fn memory(&self, tensor: Object<'a>) -> Memory {
        if !is_true(self.is_cuda.read(tensor)) {
            return Memory::Elsewhere;
        }
        let ask = |name| number(Function::method(self.class, name)?.call([tensor]));
        let address = match self.address_of_tensor {
            Some(function) => number(function.call([tensor])),
            None => ask(c"data_ptr").and_then(|first| {
                Some(first.saturating_sub(ask(c"storage_offset")? * ask(c"element_size")?))
            }),
        };
        match address {
            None => Memory::Opaque,
            Some(0) => Memory::Elsewhere,
            Some(address) => Memory::Cuda(address),
        }
    }

    /// A storage's address, wherever it is, and its size. The ledger knows which addresses are blocks.
    pub fn storage(&self, storage: Object<'a>) -> Option<(u64, u64)> {
        let base = storage.class().lineage().find(|class| Function::method(*class, c"nbytes").is_some())?;
        let ask = |name| number(Function::method(base, name)?.call([storage]));
        let device = Getter::of(base, c"device")?.read(storage)?;
        let is_cuda = device.get().builtin(c"type")?.get().text() == Some("cuda");
        // Where there are copy-on-write storages, `data_ptr` would copy one.
        let address = || match self.address_of_tensor {
            // SAFETY: `_cdata` is the live `StorageImpl`, whose data pointer follows its vtable and counts.
            Some(_) => number(Getter::of(base, c"_cdata")?.read(storage))
                .filter(|&inner| inner != 0)
                .map(|inner| unsafe { (inner as *const u64).add(2).read() }),
            None => ask(c"data_ptr"),
        };
        is_cuda.then(|| address().zip(ask(c"nbytes")))?
    }

    pub fn shape(&self, tensor: Object<'a>) -> Vec<u64> {
        let shape = self.shape.read(tensor);
        shape.iter().flat_map(|shape| shape.get().items()).filter_map(Object::number).collect()
    }

    pub fn element_size(&self, tensor: Object<'a>) -> u64 {
        number(self.element_size.call([tensor])).unwrap_or(1)
    }

    pub fn dtype(&self, tensor: Object<'a>) -> &'a str {
        let dtype = Getter::of(self.class, c"dtype").and_then(|getter| getter.peek(tensor));
        let name = self.dtypes.entries().find(|(_, known)| Some(*known) == dtype);
        name.and_then(|(name, _)| name.text()).unwrap_or("")
    }

    /// Loading a tensor counts as its first change.
    pub fn was_written(&self, tensor: Object<'a>) -> bool {
        number(Getter::of(self.class, c"_version").and_then(|getter| getter.read(tensor))) > Some(1)
    }

    pub fn bytes(&self, tensor: Object<'a>) -> u64 {
        self.shape(tensor).into_iter().fold(self.element_size(tensor), u64::saturating_mul)
    }

    pub fn requires_grad(&self, tensor: Object<'a>) -> bool {
        is_true(Getter::of(self.class, c"requires_grad").and_then(|getter| getter.read(tensor)))
    }

    /// Of a weight. It asks nothing that a subclass could dispatch.
    pub fn gradient(&self, weight: Object<'a>, access: Access) -> Option<Owned<'a>> {
        let may_ask = access.may_read_gradients()
            && is_settled(weight, Part::Gradient)
            // Asking a view whether it is a leaf can rebuild its `grad_fn`.
            && self.base.read(weight).is_some_and(|base| base.get().is_none())
            && is_true(self.is_leaf.read(weight));
        may_ask.then(|| self.grad.read(weight))?.filter(|gradient| !gradient.get().is_none())
    }

    pub fn links_of_tensor(&self, tensor: Object<'a>, access: Access, links: &mut Vec<(Link, Owned<'a>)>) {
        let read = |getter: Getter<'a>| getter.read(tensor).filter(|value| !value.get().is_none());
        // Asking a view for its `grad_fn` can rebuild it, and its base leads to the same graph.
        let base = read(self.base);
        let is_leaf = base.is_none() && is_true(self.is_leaf.read(tensor));
        match base {
            Some(base) => links.push((Link::Base, base)),
            None if access.may_read_graphs() => {
                links.extend(read(self.grad_fn).map(|node| (Link::GradFn, node)))
            }
            None => {}
        }
        // Asking any other tensor would give a warning.
        if access.may_read_gradients()
            && is_settled(tensor, Part::Gradient)
            && is_true(self.is_cuda.read(tensor))
            && (is_leaf || is_true(self.retains_grad.read(tensor)))
        {
            links.extend(read(self.grad).map(|grad| (Link::Grad, grad)));
        }
    }

    pub fn links_of_node(&self, node: Object<'a>, links: &mut Vec<(Link, Owned<'a>)>) {
        let mut link =
            |target: Owned<'a>| links.extend((!target.get().is_none()).then_some((Link::Graph, target)));
        for pair in node.builtin(c"next_functions").iter().flat_map(Owned::items) {
            if let Some(function) = pair.items().next() {
                link(function);
            }
        }
        if let Some(variable) = node.builtin(c"variable") {
            link(variable);
        }
    }

    pub fn links_to_saved(&mut self, node: Object<'a>, links: &mut Vec<(Link, Owned<'a>)>) {
        let class = node.class();
        for getter in self.saved_by_class.entry(class.address()).or_insert_with(|| saved_getters(class)) {
            let Some(saved) = getter.read(node) else { continue };
            let list = if saved.get().is_tuple() { saved.items().collect() } else { vec![saved] };
            let tensors = list.iter().filter_map(saved::tensor).filter(|tensor| !tensor.get().is_none());
            links.extend(tensors.map(|tensor| (Link::Graph, tensor)));
        }
    }
}

fn saved_getters(class: Object<'_>) -> Vec<Getter<'_>> {
    let entries = class.lineage().filter_map(Object::class_dict).flat_map(Object::entries);
    let saved = entries.filter(|(name, _)| name.text().is_some_and(|name| name.starts_with("_raw_saved_")));
    saved.filter_map(|(_, descriptor)| Getter::from(descriptor)).collect()
}

impl Drop for Tensors<'_> {
    fn drop(&mut self) {
        let none = self.guard.gil().none();
        if let Some(exit) = Function::method(self.guard.class(), c"__exit__") {
            exit.call([self.guard, none, none, none]);
        }
    }
}
