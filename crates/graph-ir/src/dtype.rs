//! Element types.

use std::fmt;

macro_rules! dtypes {
    ($($variant:ident = $number:literal, $name:literal, $tf_name:literal, $size:literal;)*) => {
        /// The type of a tensor's elements, with TensorFlow's numbers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        // A whole word: with a one-byte field, moving a tensor takes loads that straddle its stores, which stalls.
        #[repr(u64)]
        #[allow(missing_docs)]
        #[non_exhaustive]
        pub enum DType { $($variant = $number),* }

        impl DType {
            /// The type that TensorFlow's `DataType` enum gives this number.
            pub fn from_number(number: i32) -> Option<Self> {
                match number { $($number => Some(Self::$variant),)* _ => None }
            }

            /// The type with this [`name`](Self::name).
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }

            /// The short name, such as `f32`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            /// The name in TensorFlow's messages, such as `float`.
            pub fn tensorflow_name(self) -> &'static str {
                match self { $(Self::$variant => $tf_name),* }
            }

            /// Bytes per element; 0 for strings, resources and variants, which are not plain bytes.
            #[inline]
            pub fn size(self) -> usize {
                match self { $(Self::$variant => $size),* }
            }
        }
    };
}

dtypes! {
    F32 = 1, "f32", "float", 4;
    F64 = 2, "f64", "double", 8;
    I32 = 3, "i32", "int32", 4;
    U8 = 4, "u8", "uint8", 1;
    I16 = 5, "i16", "int16", 2;
    I8 = 6, "i8", "int8", 1;
    String = 7, "str", "string", 0;
    C64 = 8, "c64", "complex64", 8;
    I64 = 9, "i64", "int64", 8;
    Bool = 10, "bool", "bool", 1;
    QI8 = 11, "qi8", "qint8", 1;
    QU8 = 12, "qu8", "quint8", 1;
    QI32 = 13, "qi32", "qint32", 4;
    BF16 = 14, "bf16", "bfloat16", 2;
    QI16 = 15, "qi16", "qint16", 2;
    QU16 = 16, "qu16", "quint16", 2;
    U16 = 17, "u16", "uint16", 2;
    C128 = 18, "c128", "complex128", 16;
    F16 = 19, "f16", "half", 2;
    Resource = 20, "resource", "resource", 0;
    Variant = 21, "variant", "variant", 0;
    U32 = 22, "u32", "uint32", 4;
    U64 = 23, "u64", "uint64", 8;
    F8E5M2 = 24, "f8e5m2", "float8_e5m2", 1;
    F8E4M3Fn = 25, "f8e4m3fn", "float8_e4m3fn", 1;
    F8E4M3Fnuz = 26, "f8e4m3fnuz", "float8_e4m3fnuz", 1;
    F8E4M3B11Fnuz = 27, "f8e4m3b11fnuz", "float8_e4m3b11fnuz", 1;
    F8E5M2Fnuz = 28, "f8e5m2fnuz", "float8_e5m2fnuz", 1;
    I4 = 29, "i4", "int4", 1;
    U4 = 30, "u4", "uint4", 1;
    I2 = 31, "i2", "int2", 1;
    U2 = 32, "u2", "uint2", 1;
    F4E2M1Fn = 33, "f4e2m1fn", "float4_e2m1fn", 1;
}

impl DType {
    /// The number in TensorFlow's `DataType` enum.
    pub fn number(self) -> i32 {
        self as i32
    }

    /// f16, bf16, f32 or f64.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// c64 or c128.
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// A signed or unsigned integer of 8 to 64 bits that is not quantized.
    pub fn is_integer(self) -> bool {
        self.is_unsigned() || matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// An unsigned integer of 8 to 64 bits that is not quantized.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// A resource or variant, whose elements are [`Object`](crate::Object)s.
    pub fn is_handle(self) -> bool {
        matches!(self, Self::Resource | Self::Variant)
    }

    /// The type that elements are read as: the plain integer behind a quantized type, else the type itself.
    #[inline]
    pub fn storage(self) -> Self {
        match self {
            Self::QI8 | Self::I4 | Self::I2 => Self::I8,
            Self::QI16 => Self::I16,
            Self::QU16 => Self::U16,
            Self::QI32 => Self::I32,
            Self::Resource => Self::Variant,
            _ if self == Self::QU8 || self > Self::U64 => Self::U8,
            _ => self,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
