//! Expands one line of `options.rs` into the methods and the options of an op.

macro_rules! input_type {
    (one) => { impl Into<crate::Input> };
    (many) => { impl IntoIterator<Item = impl Into<crate::Input>> };
}

macro_rules! input_group {
    (one $name:ident) => {
        vec![$name.into()]
    };
    (many $name:ident) => {
        $name.into_iter().map(Into::into).collect()
    };
}

macro_rules! result_type {
    () => { NodeId };
    (one) => { Output };
    (many) => { Vec<Output> };
    ($($arity:ident)+) => { ($(result_type!($arity)),+) };
}

macro_rules! results {
    ($scope:ident $id:ident) => { $id };
    ($scope:ident $id:ident $group:literal one) => { $id.output($scope.output_group($id, $group).start) };
    ($scope:ident $id:ident $group:literal many) => { $scope.output_group($id, $group).map(|port| $id.output(port)).collect() };
    ($scope:ident $id:ident $($group:literal $arity:ident)+) => { ($(results!($scope $id $group $arity)),+) };
}

macro_rules! method {
    ($op:ident $method:ident, $about:literal, ($($input:ident: $arity:ident),*) ($($attr:ident $key:literal: $type:ty),*)
     ($($group:literal $gives:ident),*) $($options:ident: $options_type:ty)?) => {
        impl crate::Scope {
            #[doc = $about]
            #[allow(clippy::too_many_arguments, clippy::type_complexity, clippy::wrong_self_convention, clippy::should_implement_trait)]
            pub fn $method(&self, $($input: input_type!($arity),)* $($attr: $type,)* $($options: $options_type)?) -> result_type!($($gives)*) {
                #[allow(unused_variables)]
                let attrs = Attrs::default();
                $(let attrs = $options.0;)?
                let id = self.op(stringify!($op), [$(input_group!($arity $input)),*], attrs$(.with($key, $attr))*);
                results!(self id $($group $gives)*)
            }
        }
    };
}

macro_rules! op {
    ($op:ident $method:ident $about:literal $inputs:tt $required:tt $outputs:tt) => {
        method!($op $method, $about, $inputs $required $outputs);
    };
    ($op:ident $method:ident $about:literal $inputs:tt $required:tt $outputs:tt
     $with:ident ($($attr:ident $key:literal: $type:ty = $default:literal),+)) => {
        method!($op $method, $about, $inputs $required $outputs);
        method!($op $with, $about, $inputs $required $outputs options: $op);

        #[doc = concat!("The optional attributes of [`Scope::", stringify!($with), "`](crate::Scope::", stringify!($with), ").")]
        #[derive(Clone, Debug, Default)]
        pub struct $op(Attrs);

        impl $op {$(
            #[doc = concat!("By default `", $default, "`.")]
            #[must_use]
            #[allow(clippy::wrong_self_convention)]
            pub fn $attr(self, value: $type) -> Self {
                Self(self.0.with($key, value))
            }
        )+}
    };
}
