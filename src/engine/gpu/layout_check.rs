//! Makes NVRTC check that a kernel lays its structures out as the host does.
//!
//! [`shared_struct!`] declares a `#[repr(C)]` structure that has a C++ twin of the same name. [`Checks`] turns
//! its size, and each field's type and offset, into `static_assert`s that follow the kernel's source. So a
//! kernel that disagrees with the host does not compile.

use std::fmt::Display;
use std::marker::PhantomData;

/// A type that a kernel knows too.
pub trait KernelType {
    fn cpp_name() -> String;
}

/// A structure that [`shared_struct!`] has declared.
pub trait SharedStruct: KernelType + Copy {
    /// Each field's name, C++ type and offset.
    fn fields() -> Vec<(&'static str, String, usize)>;
}

/// The address of values that a kernel only reads.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ConstDevicePointer<T>(u64, PhantomData<T>);

/// The address of values that a kernel may write.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct DevicePointer<T>(u64, PhantomData<T>);

impl<T> DevicePointer<T> {
    pub fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }

    pub fn read_only(self) -> ConstDevicePointer<T> {
        ConstDevicePointer(self.0, PhantomData)
    }
}

impl<T: KernelType> KernelType for ConstDevicePointer<T> {
    fn cpp_name() -> String {
        format!("const {}*", T::cpp_name())
    }
}

impl<T: KernelType> KernelType for DevicePointer<T> {
    fn cpp_name() -> String {
        format!("{}*", T::cpp_name())
    }
}

impl<T: KernelType, const N: usize> KernelType for [T; N] {
    fn cpp_name() -> String {
        format!("{}[{N}]", T::cpp_name())
    }
}

/// Gives types their names in C++.
macro_rules! cpp_names {
    ($($kind:ty = $name:expr),* $(,)?) => {$(
        impl $crate::engine::gpu::layout_check::KernelType for $kind {
            fn cpp_name() -> String {
                $name.into()
            }
        }
    )*};
}
pub(super) use cpp_names;

cpp_names!(u8 = "unsigned char", u32 = "unsigned int", u64 = "unsigned long long", f32 = "float");

/// Declares a structure that a kernel declares too, with the same name and fields.
macro_rules! shared_struct {
    ($(#[$attribute:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $kind:ty,)* }) => {
        #[derive(Clone, Copy)]
        #[repr(C)]
        $(#[$attribute])*
        pub struct $name {
            $($(#[$about])* pub $field: $kind,)*
        }

        $crate::engine::gpu::layout_check::cpp_names!($name = stringify!($name));

        impl $crate::engine::gpu::layout_check::SharedStruct for $name {
            fn fields() -> Vec<(&'static str, String, usize)> {
                use $crate::engine::gpu::layout_check::KernelType;
                vec![$((stringify!($field), <$kind>::cpp_name(), std::mem::offset_of!(Self, $field))),*]
            }
        }
    };
}
pub(super) use shared_struct;

/// Sixteen bytes that a kernel loads at once.
#[derive(Clone, Copy)]
pub enum Uint4 {}
cpp_names!(Uint4 = "uint4");

/// Assertions in C++, to be compiled after a kernel's source.
#[derive(Default)]
pub struct Checks(String);

impl Checks {
    /// Asserts that a constant expression has the host's value.
    pub fn value(&mut self, expression: impl Display, value: impl Display) -> &mut Self {
        self.0 +=
            &format!("static_assert({expression} == {value}, \"the host has {expression} = {value}\");\n");
        self
    }

    pub fn offset(&mut self, structure: &str, field: &str, bytes: usize) -> &mut Self {
        self.value(format!("offset_of({structure}, {field})"), bytes)
    }

    /// Asserts a structure's size, and the type and the offset of each field.
    pub fn structure<T: SharedStruct>(&mut self) -> &mut Self {
        let name = T::cpp_name();
        for (field, kind, offset) in T::fields() {
            self.value(format!("is_same<decltype({name}::{field}), {kind}>"), true)
                .offset(&name, field, offset);
        }
        self.value(format!("sizeof({name})"), size_of::<T>())
    }

    pub fn source(&self) -> String {
        // NVRTC has no standard headers.
        const TOOLS: &str = "#line 1 \"the host's checks\"
            template <typename A, typename B> constexpr bool is_same = false;
            template <typename A> constexpr bool is_same<A, A> = true;
            #define offset_of(structure, field) __INTADDR__(&((structure*)0)->field)\n";
        format!("{TOOLS}{}", self.0)
    }
}
