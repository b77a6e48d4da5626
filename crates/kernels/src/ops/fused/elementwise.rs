//! A chain of elementwise ops in one pass over memory: all steps run on one chunk, in the L1 cache, before the next.

use std::mem::take;

use smallvec::SmallVec;
use tfgraph_compute::{Binary, Operand, Scratch, Unary, binary, unary, unary_in_place};
use tfgraph_graph_ir::{DType, Result, Shape, Tensor, fused, invalid_argument, require};

use crate::kernel::{Context, Made, Site, kernel};
use crate::support::for_each_part;

/// The elements of a chunk.
const CHUNK: usize = 1024;
const SHORT_PERIOD: usize = 16;

/// The function with this name: a TensorFlow op's, `Swish`, `HardSwish` or `Gelu`.
pub(super) fn unary_named(name: &str, alpha: f32) -> Result<Unary> {
    Ok(match name {
        "Abs" => Unary::Abs,
        "Neg" => Unary::Neg,
        "Square" => Unary::Square,
        "Sqrt" => Unary::Sqrt,
        "Rsqrt" => Unary::Rsqrt,
        "Reciprocal" => Unary::Reciprocal,
        "Exp" => Unary::Exp,
        "Log" => Unary::Log,
        "Tanh" => Unary::Tanh,
        "Sigmoid" => Unary::Sigmoid,
        "Erf" => Unary::Erf,
        "Erfc" => Unary::Erfc,
        "Relu" => Unary::Relu,
        "Relu6" => Unary::Relu6,
        "LeakyRelu" => Unary::LeakyRelu(alpha),
        "Elu" => Unary::Elu,
        "Selu" => Unary::Selu,
        "Softplus" => Unary::Softplus,
        "Softsign" => Unary::Softsign,
        "Swish" => Unary::Swish,
        "HardSwish" => Unary::HardSwish,
        "Gelu" => Unary::Gelu,
        _ => return Err(invalid_argument!("{name:?} is not an elementwise function")),
    })
}

#[derive(Clone, Copy)]
pub(super) enum Function {
    Unary(Unary),
    Binary(Binary),
}

impl Function {
    fn named(name: &str, alpha: f32) -> Result<Self> {
        Ok(Self::Binary(match name {
            "AddV2" => Binary::Add,
            "Sub" => Binary::Sub,
            "Mul" => Binary::Mul,
            "RealDiv" => Binary::Div,
            "Maximum" => Binary::Max,
            "Minimum" => Binary::Min,
            "SquaredDifference" => Binary::SquaredDifference,
            "ReluGrad" => Binary::ReluGrad,
            "SigmoidGrad" => Binary::SigmoidGrad,
            "TanhGrad" => Binary::TanhGrad,
            _ => return unary_named(name, alpha).map(Self::Unary),
        }))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Input(usize),
    Register(usize),
}

struct Step {
    function: Function,
    operands: [Source; 2],
    /// The last step writes the output instead.
    register: usize,
}

/// Steps over inputs that broadcast.
pub(super) struct Program {
    steps: Vec<Step>,
    registers: usize,
}

/// How an input's values are found for a chunk of the output.
enum Access<'a> {
    Scalar(f32),
    Whole(&'a [f32]),
    /// Repeats with a period that divides every chunk.
    Periodic(&'a [f32]),
    /// Copied into a register by sizes and strides, innermost first.
    Gathered(&'a [f32], SmallVec<[[usize; 2]; 4]>, usize),
    /// Repeats with a period too short for vectors, so a register is filled with it once for all chunks.
    Tiled(&'a [f32], usize),
    /// Lies in the output, which only the last step writes.
    Output,
}

impl Program {
    /// Operands number the inputs and then the steps.
    pub(super) fn new(inputs: usize, steps: &[(Function, [usize; 2])]) -> Result<Self> {
        let ordered =
            steps.iter().enumerate().all(|(index, step)| step.1.iter().all(|&operand| operand < inputs + index));
        require!(ordered && !steps.is_empty(), "a program needs a step, and each may use only those before it");
        let mut last_reader = vec![0; inputs + steps.len()];
        steps
            .iter()
            .enumerate()
            .for_each(|(index, step)| step.1.iter().for_each(|&operand| last_reader[operand] = index));
        let (mut program, mut free) = (Self { steps: Vec::new(), registers: 0 }, Vec::new());
        for (index, &(function, operands)) in steps.iter().enumerate() {
            let source = |operand: usize| match operand.checked_sub(inputs) {
                Some(step) => Source::Register(program.steps[step].register),
                None => Source::Input(operand),
            };
            let sources = operands.map(source);
            for (operand, source) in operands.into_iter().zip(sources) {
                if let Source::Register(register) = source
                    && !free.contains(&register)
                    && last_reader[operand] == index
                {
                    free.push(register);
                }
            }
            let register = free.pop().unwrap_or(program.registers);
            if index + 1 < steps.len() {
                program.registers = program.registers.max(register + 1);
            }
            program.steps.push(Step { function, operands: sources, register });
        }
        Ok(program)
    }

    pub(super) fn run(&self, context: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
        let shape = broadcast_shape(inputs)?;
        let reused =
            inputs.iter().position(|input| input.len() > 4 && input.shape() == &shape[..] && input.is_unique());
        let mut out = match reused {
            Some(index) => take(&mut inputs[index]),
            None => context.allocate(DType::F32, &shape)?,
        };
        let len = out.len();
        let mut period = 1;
        let mut registers = self.registers;
        let mut accesses = SmallVec::<[Access<'_>; 8]>::new();
        for (index, input) in inputs.iter().enumerate() {
            accesses.push(match input.as_slice::<f32>()? {
                _ if reused == Some(index) => Access::Output,
                &[value] if len != 1 => Access::Scalar(value),
                values if values.len() == len || len == 0 => Access::Whole(values),
                values => {
                    let axes = strided_axes(input.shape(), &shape);
                    let repeats = matches!(axes[..], [[_, 1], [_, 0]])
                        && values.len() <= 2 * CHUNK
                        && (period == 1 || period == values.len());
                    period = if repeats { values.len() } else { period };
                    if repeats && period >= SHORT_PERIOD {
                        Access::Periodic(values)
                    } else {
                        registers += 1;
                        match repeats {
                            true => Access::Tiled(values, registers - 1),
                            false => Access::Gathered(values, axes, registers - 1),
                        }
                    }
                }
            });
        }
        let chunk = if len <= CHUNK { len } else { (CHUNK / period).max(1) * period };
        let unit = if period == 1 && len.is_multiple_of(16) { 16 } else { period };
        for_each_part(context, out.as_mut_slice()?, unit, unit * (self.steps.len() + 1) / 3, &|first, out| {
            let stride = chunk.next_multiple_of(16);
            let mut scratch = Scratch::new(registers * stride);
            let mut registers: SmallVec<[&mut [f32]; 8]> = scratch.chunks_exact_mut(stride).collect();
            for access in &accesses {
                if let Access::Tiled(values, register) = access {
                    registers[*register].iter_mut().zip(values.iter().cycle()).for_each(|(to, &value)| *to = value);
                }
            }
            for (index, out) in out.chunks_mut(chunk).enumerate() {
                self.run_chunk(&accesses, first * unit + index * chunk, &mut registers, out);
            }
        });
        Ok(out)
    }

    fn run_chunk(&self, accesses: &[Access<'_>], first: usize, registers: &mut [&mut [f32]], out: &mut [f32]) {
        let len = out.len();
        for access in accesses {
            if let Access::Gathered(values, axes, register) = access {
                gather(values, axes, first, &mut registers[*register][..len]);
            }
        }
        let Some((last, steps)) = self.steps.split_last() else { return };
        let chunk = Chunk { accesses, first, len };
        for step in steps {
            let target = take(&mut registers[step.register]);
            chunk.apply(step, registers, Some(out), &mut target[..len]);
            registers[step.register] = target;
        }
        chunk.apply(last, registers, None, out);
    }
}

struct Chunk<'a> {
    accesses: &'a [Access<'a>],
    first: usize,
    len: usize,
}

impl Chunk<'_> {
    /// `target` is the output if `output` is none, and otherwise the step's register.
    #[inline]
    fn apply(&self, step: &Step, registers: &[&mut [f32]], output: Option<&[f32]>, target: &mut [f32]) {
        let operand = |source: Source| match source {
            Source::Register(register) if register == step.register && output.is_some() => Operand::Output,
            Source::Register(register) => Operand::Slice(&registers[register][..self.len]),
            Source::Input(input) => match &self.accesses[input] {
                Access::Scalar(value) => Operand::Scalar(*value),
                Access::Whole(values) => Operand::Slice(&values[self.first..][..self.len]),
                Access::Periodic(values) => Operand::Slice(values),
                Access::Gathered(_, _, register) | Access::Tiled(_, register) => {
                    Operand::Slice(&registers[*register][..self.len])
                }
                Access::Output => output.map_or(Operand::Output, Operand::Slice),
            },
        };
        match (step.function, operand(step.operands[0])) {
            (Function::Binary(op), first) => binary(op, first, operand(step.operands[1]), target),
            (Function::Unary(op), Operand::Output) => unary_in_place(op, target),
            (Function::Unary(op), Operand::Slice(values)) => {
                target.chunks_mut(values.len()).for_each(|run| unary(op, values, run))
            }
            (Function::Unary(op), Operand::Scalar(value)) => {
                unary(op, &[value], &mut target[..1]);
                target.fill(target[0]);
            }
        }
    }
}

fn broadcast_shape(inputs: &[Tensor]) -> Result<Shape> {
    let mut shape = Shape::new();
    for own in inputs.iter().map(Tensor::shape).filter(|own| !own.is_empty()) {
        if shape.is_empty() {
            shape.extend_from_slice(own);
        }
        while shape.len() < own.len() {
            shape.insert(0, 1);
        }
        let fits = shape.iter().rev().zip(own.iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1);
        require!(fits, "Incompatible shapes: {shape:?} vs. {own:?}");
        shape
            .iter_mut()
            .rev()
            .zip(own.iter().rev())
            .filter(|(size, _)| **size == 1)
            .for_each(|(size, &own)| *size = own);
    }
    Ok(shape)
}

/// The output's axes, innermost first and merged where possible, each with its size and its stride in the input.
fn strided_axes(input: &[usize], output: &[usize]) -> SmallVec<[[usize; 2]; 4]> {
    let (mut axes, mut stride) = (SmallVec::<[[usize; 2]; 4]>::new(), 1);
    for (&size, &own) in
        output.iter().rev().zip(input.iter().rev().chain([&1].into_iter().cycle())).filter(|pair| *pair.0 != 1)
    {
        match axes.last_mut() {
            Some(inner) if (inner[1] == 0) == (own == 1) => inner[0] *= size,
            _ => axes.push([size, if own == 1 { 0 } else { stride }]),
        }
        stride *= own;
    }
    axes
}

/// Copies the broadcast values from output element `first` on.
fn gather(values: &[f32], axes: &[[usize; 2]], first: usize, mut to: &mut [f32]) {
    let ([width, step], outer) = (axes[0], &axes[1..]);
    let (mut column, mut rest, mut start) = (first % width, first / width, 0);
    let mut position = SmallVec::<[usize; 4]>::new();
    for &[size, stride] in outer {
        position.push(rest % size);
        (start, rest) = (start + rest % size * stride, rest / size);
    }
    while !to.is_empty() {
        let run;
        (run, to) = to.split_at_mut(to.len().min(width - column));
        match run.len() {
            _ if step == 0 => run.fill(values[start]),

            len => run.copy_from_slice(&values[start + column..][..len]),
        }
        column = 0;
        for (at, &[size, stride]) in position.iter_mut().zip(outer) {
            (*at, start) = (*at + 1, start + stride);
            if *at < size {
                break;
            }
            (*at, start) = (0, start - size * stride);
        }
    }
}

pub(super) fn chain(site: &Site<'_>) -> Made {
    let step =
        |(function, operands): (fused::Function, _)| Ok((Function::named(&function.name, function.alpha)?, operands));
    let steps: Vec<_> = fused::Elementwise::read(site.node)?.steps.into_iter().map(step).collect::<Result<_>>()?;
    let program = Program::new(site.inputs.len(), &steps)?;
    kernel(move |context, inputs| program.run(context, inputs))
}
