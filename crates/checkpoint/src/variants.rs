//! Variant tensors on disk: for each element the length of its message, the message, and the checksum so far.

use std::sync::Arc;

use crc32c::crc32c_append;
use prost::encoding::{decode_varint, encode_varint};
use tfgraph_graph_ir::{Object, Result, error};
use tfgraph_proto::{Message, VariantTensorDataProto};

use crate::checksum::mask;

/// The checksum takes a length at fixed width, not as it is stored.
fn crc_with(crc: u32, message: &[u8]) -> u32 {
    crc32c_append(crc32c_append(crc, &(message.len() as u64).to_le_bytes()), message)
}

/// The stored form, and its unmasked checksum.
pub(crate) fn encode(objects: &[Object]) -> Result<(Vec<u8>, u32)> {
    let (mut bytes, mut crc) = (Vec::new(), 0);
    for object in objects {
        let message = object.downcast_ref::<VariantTensorDataProto>();
        let message = message.ok_or_else(|| error!(Unimplemented, "this variant cannot be saved"))?.encode_to_vec();
        crc = crc_with(crc, &message);
        let so_far = mask(crc).to_le_bytes();
        crc = crc32c_append(crc, &so_far);

        encode_varint(message.len() as u64, &mut bytes);
        bytes.extend(message);
        bytes.extend(so_far);
    }
    Ok((bytes, crc))
}

/// The messages and their unmasked checksum, unless they are malformed.
pub(crate) fn decode(mut stored: &[u8], count: usize) -> Option<(Vec<Object>, u32)> {
    let (mut objects, mut crc) = (Vec::<Object>::new(), 0);
    for _ in 0..count {
        let len = usize::try_from(decode_varint(&mut stored).ok()?).ok()?;
        let message = stored.split_off(..len)?;
        crc = crc32c_append(crc_with(crc, message), stored.split_off(..4)?);
        objects.push(Arc::new(VariantTensorDataProto::decode(message).ok()?));
    }
    Some((objects, crc))
}
