//! Padding a ragged tensor into a dense one.

use crate::support::*;

/// How a tensor divides a level into rows.
#[derive(Clone, Copy, PartialEq)]
enum Partition {
    RowSplits,
    RowIds,
}

impl Partition {
    fn named(name: &str) -> Option<Self> {
        match name {
            "ROW_SPLITS" => Some(Self::RowSplits),
            "VALUE_ROWIDS" => Some(Self::RowIds),
            _ => None,
        }
    }

    fn splits(self, tensor: &Tensor, rows: usize) -> Result<Vec<usize>> {
        let splits = match self {
            Self::RowSplits => row_splits(tensor, isize::MAX as usize, "row splits")?,
            Self::RowIds => splits_of_ids(tensor, rows)?,
        };
        require!(splits.len() == rows + 1, "{} row splits do not fit {rows} rows", splits.len());
        Ok(splits)
    }
}

fn splits_of_ids(ids: &Tensor, rows: usize) -> Result<Vec<usize>> {
    let ids = indices_below(ids, rows, "value_rowids")?;
    require!(ids.is_sorted(), "value_rowids must not fall");
    Ok((0..=rows).map(|row| ids.partition_point(|&id| id < row)).collect_fallibly())
}

pub(super) fn to_dense(site: &Site<'_>) -> Made {
    let kinds: Vec<&str> = site.attr("row_partition_types")?;
    let states_rows = kinds.first() == Some(&"FIRST_DIM_SIZE");
    let names = &kinds[usize::from(states_rows)..];
    let partitions: Vec<Partition> = names.iter().filter_map(|name| Partition::named(name)).collect();

    let are_all_known = partitions.len() == names.len() && kinds.len() + 3 == site.inputs.len();
    // Row ids do not show the empty rows at the end.
    let tells_rows = partitions.first().is_some_and(|&first| states_rows || first == Partition::RowSplits);
    require!(are_all_known && tells_rows, "row_partition_types {kinds:?} do not describe the partition tensors");
    kernel(move |context, inputs| pad(context, inputs, &partitions, states_rows))
}

fn pad(context: &Context<'_>, inputs: &[Tensor], partitions: &[Partition], states_rows: bool) -> Result<Tensor> {
    let values = &inputs[1];
    let default = &inputs[2];
    let tensors = &inputs[3 + usize::from(states_rows)..];
    let wanted = wanted_shape(&inputs[0], partitions.len(), values)?;
    let rows =
        if states_rows { scalar_size(&inputs[3], "the number of rows")? } else { tensors[0].len().saturating_sub(1) };

    let mut layout = Layout::outermost(context, rows, wanted[0])?;
    for ((partition, tensor), &wanted) in partitions.iter().zip(tensors).zip(&wanted[1..]) {
        let splits = partition.splits(tensor, layout.places.len())?;
        layout.descend(context, &splits, wanted)?;
    }
    let Layout { shape, places } = layout;
    let count = values.shape()[0];
    require!(places.len() <= count, "the partitions cover {} values, but there are {count}", places.len());

    let row = &values.shape()[1..];
    View::broadcast(default.shape(), row).map_err(|error| error.about("default_value"))?;
    let mut out = context.writable(broadcast_to(context, default, &joined(&[&shape, row]))?)?;
    update_rows(&mut out, &places, product(row), values, Update::Assign)?;
    Ok(out)
}

/// The result's sizes, of which the negative ones are left to the data.
fn wanted_shape(shape: &Tensor, ragged_rank: usize, values: &Tensor) -> Result<Ints> {
    require_min_rank(values, 1, "values")?;
    let rank = ragged_rank + values.rank();
    let wanted = if shape.rank() == 0 { Ints::from_elem(-1, rank) } else { shape.to_i64s()? };
    require!(wanted.len() == rank, "the shape {wanted:?} must have rank {rank}");

    let mut inner = wanted[ragged_rank + 1..].iter().zip(&values.shape()[1..]);
    let fits = inner.all(|(&wanted, &size)| wanted < 0 || wanted as usize == size);
    require!(fits, "the shape {wanted:?} does not fit values of shape {:?}", values.shape());
    Ok(wanted)
}

/// The result, down to some level.
struct Layout {
    shape: Shape,
    /// Where each row of that level lies in the result, or [`NO_ROW`] if it is cut off.
    places: Vec<usize>,
}

impl Layout {
    fn outermost(context: &Context<'_>, rows: usize, wanted: i64) -> Result<Self> {
        let size = usize::try_from(wanted).unwrap_or(rows);
        let mut places = room_for(context, rows)?;
        places.extend((0..rows).map(|row| if row < size { row } else { NO_ROW }));
        Ok(Self { shape: Shape::from_slice(&[size]), places })
    }

    /// Adds the level that `splits` divide the rows into.
    fn descend(&mut self, context: &Context<'_>, splits: &[usize], wanted: i64) -> Result<()> {
        let lengths = splits.windows(2).map(|bounds| bounds[1] - bounds[0]);
        let width = usize::try_from(wanted).unwrap_or_else(|_| lengths.clone().max().unwrap_or(0));
        self.shape.push(width);
        element_count(&self.shape)?;

        let mut deeper = room_for(context, splits[self.places.len()])?;
        for (&place, len) in self.places.iter().zip(lengths) {
            let place_of = |at| if place != NO_ROW && at < width { place * width + at } else { NO_ROW };
            deeper.extend((0..len).map(place_of));
        }
        self.places = deeper;
        Ok(())
    }
}
