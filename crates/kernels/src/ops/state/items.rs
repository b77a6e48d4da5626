//! The items of a tensor list, in a tree whose copies share their nodes.
//!
//! A list is a value, so writing to one that is still held for a later read makes a copy. In a flat vector that would
//! make a loop quadratic; here it copies only the nodes on the way to the item.

use std::sync::Arc;

use crate::support::*;

const BITS: u32 = 5;
const WIDTH: usize = 1 << BITS;

/// An item that was never set is `None`.
#[derive(Clone)]
pub(super) struct Items {
    root: Arc<Node>,
    /// How many levels of branches there are.
    height: u32,
    len: usize,
}

enum Node {
    Branch(Counted<Arc<Node>>),
    Leaf(Counted<Option<Tensor>>),
}

/// Which way an index goes in a node of this height.
fn way(index: usize, height: u32) -> usize {
    (index >> (BITS * height)) % WIDTH
}

impl Node {
    fn new(context: &Context<'_>, height: u32) -> Result<Arc<Self>> {
        Self::shared(match height {
            0 => Self::Leaf(Counted::with_capacity(context, WIDTH)?),
            _ => Self::Branch(Counted::with_capacity(context, WIDTH)?),
        })
    }

    fn shared(self) -> Result<Arc<Self>> {
        leave_headroom(WIDTH * size_of::<Tensor>()).map(|()| Arc::new(self))
    }

    /// The node, copied first if another list has it too.
    fn own<'a>(context: &Context<'_>, node: &'a mut Arc<Self>) -> Result<&'a mut Self> {
        if Arc::strong_count(node) > 1 {
            *node = Self::shared(match &**node {
                Self::Branch(children) => Self::Branch(children.copy(context)?),
                Self::Leaf(items) => Self::Leaf(items.copy(context)?),
            })?;
        }
        Ok(Arc::get_mut(node).expect("nothing else holds the node"))
    }
}

impl Items {
    pub(super) fn new(context: &Context<'_>) -> Result<Self> {
        Ok(Self { root: Arc::new(Node::Leaf(Counted::with_capacity(context, 0)?)), height: 0, len: 0 })
    }

    pub(super) fn of(context: &Context<'_>, items: impl Iterator<Item = Result<Option<Tensor>>>) -> Result<Self> {
        let mut all = Self::new(context)?;
        for item in items {
            all.push(context, item?)?;
        }
        Ok(all)
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The index must be below the length.
    pub(super) fn get(&self, index: usize) -> Option<&Tensor> {
        let (mut node, mut height) = (&*self.root, self.height);
        loop {
            match node {
                Node::Branch(children) => node = &children[way(index, height)],
                Node::Leaf(items) => return items[way(index, 0)].as_ref(),
            }
            height -= 1;
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Option<&Tensor>> + Clone {
        (0..self.len).map(|index| self.get(index))
    }

    /// The leaf for an index up to the length, to write it.
    fn leaf(&mut self, context: &Context<'_>, index: usize) -> Result<&mut Counted<Option<Tensor>>> {
        let (mut node, mut height) = (&mut self.root, self.height);
        loop {
            let children = match Node::own(context, node)? {
                Node::Branch(children) => children,
                Node::Leaf(items) => return Ok(items),
            };
            let at = way(index, height);
            height -= 1;
            if at == children.len() {
                children.push(Node::new(context, height)?)?;
            }
            node = &mut children[at];
        }
    }

    /// The index must be below the length.
    pub(super) fn set(&mut self, context: &Context<'_>, index: usize, item: Tensor) -> Result<()> {
        self.leaf(context, index)?[way(index, 0)] = Some(kept(context, item)?);
        Ok(())
    }

    /// The leaf that the next item goes in.
    fn next_leaf(&mut self, context: &Context<'_>) -> Result<&mut Counted<Option<Tensor>>> {
        if self.len == WIDTH << (BITS * self.height) {
            let mut children = Counted::with_capacity(context, WIDTH)?;
            children.push(self.root.clone())?;
            self.root = Arc::new(Node::Branch(children));
            self.height += 1;
        }
        self.leaf(context, self.len)
    }

    pub(super) fn push(&mut self, context: &Context<'_>, item: Option<Tensor>) -> Result<()> {
        let item = item.map(|item| kept(context, item)).transpose()?;
        self.next_leaf(context)?.push(item)?;
        self.len += 1;
        Ok(())
    }

    /// Emptied nodes stay, for the next pushes.
    pub(super) fn pop(&mut self, context: &Context<'_>) -> Result<Option<Tensor>> {
        require!(self.len > 0, "cannot pop from an empty list");
        let item = self.leaf(context, self.len - 1)?.pop().flatten();
        self.len -= 1;
        Ok(item)
    }

    pub(super) fn resize(&mut self, context: &Context<'_>, len: usize) -> Result<()> {
        while self.len > len {
            self.pop(context)?;
        }
        if len - self.len > WIDTH * WIDTH {
            // A length that cannot be had is refused at once, and not leaf by leaf.
            std::hint::black_box(room_for::<Option<Tensor>>(context, len - self.len)?);
        }
        while self.len < len {
            let used = way(self.len, 0);
            let added = (WIDTH - used).min(len - self.len);
            self.next_leaf(context)?.resize(used + added, None)?;
            self.len += added;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Environment, FileAccess, Serial};

    #[test]
    fn every_copy_behaves_as_a_vector_of_its_own() {
        let environment = Environment::new(FileAccess::default(), None);
        let context = &Context::new(&environment, &Serial);
        let (mut items, mut model, mut copies) = (Items::new(context).unwrap(), Vec::new(), Vec::new());
        for len in [0, 1, 31, 32, 33, 1023, 1024, 1025, 32, 0, 40_000, 1024, 32_768, 5] {
            items.resize(context, len).unwrap();
            model.resize(len, None);
            copies.push((items.clone(), model.clone()));

            let value = Tensor::scalar(copies.len() as i32);
            for index in (0..len).step_by(7 + copies.len()) {
                items.set(context, index, value.clone()).unwrap();
                model[index] = Some(value.clone());
            }
            for _ in 0..2 {
                items.push(context, Some(value.clone())).unwrap();
                model.push(Some(value.clone()));
            }
            copies.push((items.clone(), model.clone()));
            assert_eq!(items.pop(context).unwrap(), model.pop().unwrap());
        }
        assert!(copies.iter().all(|(items, model)| items.iter().eq(model.iter().map(Option::as_ref))));

        drop((items, copies));
        assert_eq!(environment.buffers().live_bytes(), 0);
    }
}
