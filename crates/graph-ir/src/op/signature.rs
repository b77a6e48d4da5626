//! What an op or function takes and gives.

use bytes::Bytes;

use crate::{AttrValue, Attrs, DType, Name, Result, invalid_argument, require};

/// The longest list of tensors that an attribute may ask for.
pub(crate) const MAX_LIST_LENGTH: usize = 1 << 20;

/// The inputs, outputs and attributes of an op or function: TensorFlow's `OpDef`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Signature {
    /// The op's or function's name.
    pub name: Name,
    /// Inputs; each stands for one tensor or a list.
    pub inputs: Vec<Arg>,
    /// Outputs; each stands for one tensor or a list.
    pub outputs: Vec<Arg>,
    /// Attributes, in declaration order.
    pub attrs: Vec<AttrDef>,
    /// Names of a function's results that are run but give no value.
    pub control_outputs: Vec<Name>,
    /// A run has side effects, or its results do not follow from its inputs.
    pub is_stateful: bool,
    /// The order of the inputs does not matter.
    pub is_commutative: bool,
    /// Sums any number of inputs of one shape.
    pub is_aggregate: bool,
    /// Accepts a reference to a variable that has no value yet.
    pub allows_uninitialized_input: bool,
    /// Encoded fields that we do not model.
    pub(crate) unmodelled: Bytes,
}

/// One input or output of a [`Signature`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Arg {
    /// Its name.
    pub name: Name,
    /// Where its dtype comes from.
    pub dtype: ArgType,
    /// The attribute that says how many tensors of that dtype there are, for a uniform list.
    pub count: Option<Name>,
    /// Whether it is a reference to a variable and not a value.
    pub is_ref: bool,
    pub(crate) unmodelled: Bytes,
}

/// Where the dtype of an [`Arg`] comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum ArgType {
    /// Always this.
    Fixed(DType),
    /// The `type` attribute with this name.
    Attr(Name),
    /// The `list(type)` attribute with this name, one tensor for each item.
    List(Name),
}

/// The declaration of one attribute.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttrDef {
    /// Its name.
    pub name: Name,
    /// TensorFlow's spelling of its kind: `int`, `type`, `list(shape)` and so on.
    pub kind: Name,
    /// The value when a node gives none.
    pub default: Option<AttrValue>,
    /// The values that it, or each of its items, may take; any if empty.
    pub allowed: Vec<AttrValue>,
    /// The least value of an int, or the least length of a list.
    pub minimum: Option<i64>,
}

/// The type of one tensor that a node takes or gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortType {
    /// The element type.
    pub dtype: DType,
    /// Whether it is a reference to a variable and not a value.
    pub is_ref: bool,
}

impl Arg {
    /// A single tensor of a fixed dtype.
    pub fn new(name: impl Into<Name>, dtype: DType) -> Self {
        Self { name: name.into(), dtype: ArgType::Fixed(dtype), count: None, is_ref: false, unmodelled: Bytes::new() }
    }

    /// Whether it stands for any number of tensors.
    pub fn is_list(&self) -> bool {
        self.count.is_some() || matches!(self.dtype, ArgType::List(_))
    }
}

impl Signature {
    /// A signature with no inputs, outputs or attributes.
    pub fn new(name: impl Into<Name>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The declaration of an attribute.
    pub fn attr(&self, name: &str) -> Option<&AttrDef> {
        self.attrs.iter().find(|attr| *attr.name == *name)
    }

    /// The value in `attrs`, or else the default.
    pub fn value<'a>(&'a self, attrs: &'a Attrs, name: &str) -> Result<&'a AttrValue> {
        let found = attrs.get(name).or_else(|| self.attr(name)?.default.as_ref());
        found.ok_or_else(|| invalid_argument!("missing attr '{name}' of {}", self.name))
    }

    fn typed<'a, T: crate::FromAttr<'a>>(&'a self, attrs: &'a Attrs, name: &str) -> Result<T> {
        self.value(attrs, name)?.get().map_err(|error| error.about(format_args!("attr '{name}'")))
    }

    /// How many tensors `arg` stands for.
    pub fn arg_len(&self, arg: &Arg, attrs: &Attrs) -> Result<usize> {
        let len = match (&arg.count, &arg.dtype) {
            (Some(count), _) => self.typed(attrs, count)?,
            (None, ArgType::List(list)) => self.typed::<&[AttrValue]>(attrs, list)?.len(),
            (None, _) => 1,
        };
        require!(len <= MAX_LIST_LENGTH, "'{}' has {len} tensors, but the limit is {MAX_LIST_LENGTH}", arg.name);
        Ok(len)
    }

    /// `index` must be below [`arg_len`](Self::arg_len).
    fn arg_type(&self, arg: &Arg, attrs: &Attrs, index: usize) -> Result<PortType> {
        let dtype = match &arg.dtype {
            ArgType::Fixed(dtype) => *dtype,
            ArgType::Attr(name) => self.typed(attrs, name)?,
            ArgType::List(name) => match self.typed::<&[AttrValue]>(attrs, name)?.get(index) {
                Some(item) => item.get()?,
                None => return Err(invalid_argument!("attr '{name}' has no item {index}")),
            },
        };
        Ok(PortType { dtype, is_ref: arg.is_ref })
    }

    /// How many tensors `args`, the inputs or outputs, stand for.
    pub fn port_count(&self, args: &[Arg], attrs: &Attrs) -> Result<usize> {
        args.iter().map(|arg| self.arg_len(arg, attrs)).sum()
    }

    /// The argument among `args` that holds tensor number `port`, and the tensor's index within it.
    pub fn locate<'a>(&self, args: &'a [Arg], attrs: &Attrs, port: usize) -> Result<(&'a Arg, usize)> {
        let mut start = 0;
        for arg in args {
            let len = self.arg_len(arg, attrs)?;
            if port < start + len {
                return Ok((arg, port - start));
            }
            start += len;
        }
        Err(invalid_argument!("{} has no port {port}, only {start}", self.name))
    }

    /// The type of tensor number `port` among `args`.
    pub fn port_type(&self, args: &[Arg], attrs: &Attrs, port: usize) -> Result<PortType> {
        let (arg, index) = self.locate(args, attrs, port)?;
        self.arg_type(arg, attrs, index)
    }

    /// The types of all tensors of `args`, the inputs or outputs.
    pub fn port_types(&self, args: &[Arg], attrs: &Attrs) -> Result<Vec<PortType>> {
        let mut types = Vec::with_capacity(args.len());
        for arg in args {
            for index in 0..self.arg_len(arg, attrs)? {
                types.push(self.arg_type(arg, attrs, index)?);
            }
        }
        Ok(types)
    }

    /// Adds to `attrs` the types and list lengths that follow from the inputs' dtypes, where those are known.
    ///
    /// Lists of unstated length share the inputs that the other arguments leave, in equal parts.
    pub fn infer_attrs(&self, inputs: &[Option<DType>], attrs: &mut Attrs) {
        let stated_len = |arg: &Arg| match (&arg.count, &arg.dtype) {
            (Some(name), _) | (None, ArgType::List(name)) => attrs.get(name).and(self.arg_len(arg, attrs).ok()),
            (None, _) => Some(1),
        };
        let lens: Vec<Option<usize>> = self.inputs.iter().map(stated_len).collect();
        let open = lens.iter().filter(|len| len.is_none()).count().max(1);
        let share = inputs.len().saturating_sub(lens.iter().flatten().sum()) / open;
        let mut rest = inputs;
        for (arg, len) in self.inputs.iter().zip(lens) {
            let (dtypes, later) = rest.split_at(len.unwrap_or(share).min(rest.len()));
            rest = later;
            arg.infer_attrs(dtypes, attrs);
        }
    }

    /// Checks that `attrs` has a fitting value for every declared attribute without a default.
    pub fn check_attrs(&self, attrs: &Attrs) -> Result<()> {
        self.attrs.iter().try_for_each(|attr| match attrs.get(&attr.name) {
            Some(value) => attr.check(value),
            None => self.value(attrs, &attr.name).map(drop),
        })
    }
}

impl Arg {
    /// Adds to `attrs` the type and length that follow from this argument's tensors, unless they are set.
    pub fn infer_attrs(&self, dtypes: &[Option<DType>], attrs: &mut Attrs) {
        let mut offer = |name: &str, value: Option<AttrValue>| {
            if let (None, Some(value)) = (attrs.get(name), value) {
                attrs.set(name, value);
            }
        };
        if let Some(count) = &self.count {
            offer(count, Some(dtypes.len().into()));
        }
        match &self.dtype {
            ArgType::Fixed(_) => {}
            ArgType::Attr(name) => offer(name, dtypes.iter().flatten().next().map(|&dtype| dtype.into())),
            ArgType::List(name) => offer(name, dtypes.iter().copied().collect::<Option<Vec<_>>>().map(Into::into)),
        }
    }
}

impl AttrDef {
    /// The kind of the items, if this is a list.
    pub fn item_kind(&self) -> Option<&str> {
        self.kind.strip_prefix("list(")?.strip_suffix(')')
    }

    /// Checks the kind, minimum and allowed values.
    pub fn check(&self, value: &AttrValue) -> Result<()> {
        let (name, kind) = (&self.name, &self.kind);
        let (items, item_kind, measure) = match (value, self.item_kind()) {
            (AttrValue::List(items), Some(item_kind)) => (&**items, item_kind, Some(items.len() as i64)),
            (&AttrValue::Int(number), _) => (std::slice::from_ref(value), &**kind, Some(number)),
            _ => (std::slice::from_ref(value), &**kind, None),
        };
        for item in items {
            require!(item.kind() == item_kind, "attr '{name}' must be of type '{kind}', but is {value:.8}");
            require!(
                self.allowed.is_empty() || self.allowed.contains(item),
                "Value for attr '{name}' of {item} is not in the list of allowed values: {}",
                crate::join(&self.allowed, ", ")
            );
        }
        if let (Some(minimum), Some(measure)) = (self.minimum, measure) {
            let what = if self.item_kind().is_some() { "Length" } else { "Value" };
            require!(measure >= minimum, "{what} for attr '{name}' of {measure} must be at least minimum {minimum}");
        }
        Ok(())
    }
}
