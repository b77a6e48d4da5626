//! The attributes that say how a window slides over an image or a volume.

use smallvec::{SmallVec, smallvec};

use crate::{Node, Result, error, require};

/// One value for each spatial axis.
type PerAxis<T> = SmallVec<[T; 3]>;

/// The layout, strides, dilations and padding of a convolution or a pooling.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sliding {
    /// Whether the channels come before the spatial axes.
    pub channels_first: bool,
    /// The step of each spatial axis.
    pub strides: PerAxis<usize>,
    /// The distance between taps on each spatial axis.
    pub dilations: PerAxis<usize>,
    /// The padding before and after each spatial axis; none for `SAME`, where it follows from the input.
    pub padding: Option<PerAxis<[usize; 2]>>,
}

impl Sliding {
    /// Reads the attributes of a node with this many spatial axes.
    pub fn of(node: &Node, axes: usize) -> Result<Self> {
        Self::with_strides(node, axes, &node.attr::<Vec<i64>>("strides")?)
    }

    /// As [`of`](Self::of), for an op that takes its strides as an input.
    pub fn with_strides(node: &Node, axes: usize, strides: &[i64]) -> Result<Self> {
        let format = node.attr::<&str>("data_format").unwrap_or_default();
        if format.contains("VECT") {
            return Err(error!(Unimplemented, "data format {format} is not supported on the CPU"));
        }
        let channels_first = format.starts_with("NC") || format == "CHANNELS_FIRST";
        let mut sliding =
            Self { channels_first, strides: smallvec![1; axes], dilations: smallvec![1; axes], padding: None };
        sliding.strides = sliding.spatial("strides", strides)?;
        let name = if node.attr_value("rates").is_some() { "rates" } else { "dilations" };
        let dilations = node.attr::<Vec<i64>>(name).unwrap_or_default();
        if !dilations.is_empty() {
            sliding.dilations = sliding.spatial(name, &dilations)?;
        }
        sliding.padding = match node.attr::<&str>("padding")? {
            "SAME" => None,
            "EXPLICIT" => {
                let sizes: Vec<usize> = node.attr("explicit_paddings")?;
                require!(
                    sizes.len() == 2 * (axes + 2),
                    "explicit_paddings must have {} values, not {sizes:?}",
                    2 * (axes + 2)
                );
                require!(
                    sizes.iter().all(|&size| size <= i32::MAX as usize),
                    "explicit_paddings {sizes:?} are too large"
                );
                let pairs = sizes.as_chunks::<2>().0;
                let unpadded = pairs[0] == [0, 0] && pairs[sliding.channel_axis()] == [0, 0];
                require!(unpadded, "explicit_paddings {sizes:?} pad the batch or the channels");
                Some(pairs[sliding.first_spatial_axis()..][..axes].into())
            }
            _ => Some(smallvec![[0, 0]; axes]),
        };
        Ok(sliding)
    }

    /// The axis of the channels.
    pub fn channel_axis(&self) -> usize {
        if self.channels_first { 1 } else { self.strides.len() + 1 }
    }

    /// The first of the spatial axes.
    pub fn first_spatial_axis(&self) -> usize {
        1 + usize::from(self.channels_first)
    }

    /// The spatial entries of a list that has one for every axis, and ones for the batch and the channels.
    pub fn spatial(&self, name: &str, values: &[i64]) -> Result<PerAxis<usize>> {
        let axes = self.strides.len();
        require!(values.len() == axes + 2, "{name} must have {} values, not {values:?}", axes + 2);
        require!(
            values.iter().all(|value| (1..=i32::MAX.into()).contains(value)),
            "{name} must be positive, not {values:?}"
        );
        if values[0] != 1 || values[self.channel_axis()] != 1 {
            return Err(error!(Unimplemented, "{name} {values:?} must be 1 for the batch and the channels"));
        }
        Ok(values[self.first_spatial_axis()..][..axes].iter().map(|&value| value as usize).collect())
    }

    /// The output's length on a spatial axis, and the padding before it, for a window of `taps`.
    pub fn extent(&self, axis: usize, input: usize, taps: usize) -> Result<(usize, usize)> {
        require!((1..=i32::MAX as usize).contains(&taps), "a window must not have {taps} taps");
        let (stride, reach) = (self.strides[axis], (taps - 1) * self.dilations[axis] + 1);
        let Some(padding) = &self.padding else {
            let output = input.div_ceil(stride);
            return Ok((output, (output.saturating_sub(1) * stride + reach).saturating_sub(input) / 2));
        };
        // TensorFlow's division rounds toward zero, so a window that is a little too large gives an empty output.
        let padded = input + padding[axis][0] + padding[axis][1];
        require!(
            padded + 2 * stride > reach,
            "a window of {reach} does not fit an input of {padded} at stride {stride}"
        );
        Ok(((padded + stride).saturating_sub(reach) / stride, padding[axis][0]))
    }
}
