//! WAV files, spectrograms and cepstral coefficients.

use std::f64::consts::PI;

use crate::support::*;

pub(super) fn register(kernels: &mut Registry) {
    kernels.add("DecodeWav", decode_wav);
    kernels.add("EncodeWav", |_| kernel(encode_wav));
    kernels.add("Mfcc", cepstrum);
    #[cfg(feature = "fft")]
    kernels.add("AudioSpectrogram", spectrogram);
}

/// The sample rate, the channels and the samples of a WAV file of 16-bit PCM.
fn parse_wav(file: &[u8]) -> Result<(u32, usize, &[[u8; 2]])> {
    require!(file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WAVE"), "the contents are not a WAV file");
    let (mut rest, mut format) = (&file[12..], None);
    while let Some((&[a, b, c, d, ref size @ ..], after)) = rest.split_first_chunk::<8>() {
        let size = u32::from_le_bytes(*size) as usize;
        require!(size <= after.len(), "the WAV file is cut off in a chunk of {size} bytes");
        let words = after[..size].as_chunks::<2>().0;
        match (&[a, b, c, d], format) {
            (b"fmt ", _) if size >= 16 => {
                let word = |index: usize| u32::from(u16::from_le_bytes(words[index]));
                let (kind, channels, bits) = (word(0), word(1), word(7));
                require!(
                    kind == 1 && bits == 16,
                    "only WAV files of 16-bit PCM are read, not format {kind} of {bits} bits"
                );
                require!(channels > 0, "the WAV file has no channel");
                format = Some((word(2) | word(3) << 16, channels as usize));
            }
            (b"data", Some((rate, channels))) => return Ok((rate, channels, words)),
            _ => {}
        }
        rest = after.get(size.next_multiple_of(2)..).unwrap_or_default();
    }
    Err(invalid_argument!("the WAV file lacks its format or its data"))
}

fn decode_wav(site: &Site<'_>) -> Made {
    let wanted = |name| site.attr::<i64>(name).map(|count| usize::try_from(count).ok());
    let wanted_samples = wanted("desired_samples")?;
    let wanted_channels = wanted("desired_channels")?;
    kernel_with_outputs(move |context, inputs, outputs| {
        let file: Bytes = scalar(&inputs[0], "contents")?;
        let (rate, channels, samples) = parse_wav(&file)?;
        let width = wanted_channels.unwrap_or(channels);
        let mut audio = context.zeros(DType::F32, &[wanted_samples.unwrap_or(samples.len() / channels), width])?;
        for (out, frame) in
            audio.as_mut_slice::<f32>()?.chunks_exact_mut(width.max(1)).zip(samples.chunks_exact(channels))
        {
            for (channel, out) in out.iter_mut().enumerate() {
                *out = f32::from(i16::from_le_bytes(frame[channel.min(channels - 1)])) / 32768.0;
            }
        }
        outputs.extend([audio, Tensor::scalar(rate as i32)]);
        Ok(())
    })
}

fn encode_wav(_: &Context<'_>, inputs: &mut [Tensor]) -> Result<Tensor> {
    let [_, channels] = sizes(&inputs[0], "audio")?;
    let rate = scalar::<i32>(&inputs[1], "sample_rate")?;
    require!(
        (1..=u16::MAX as usize / 2).contains(&channels) && rate > 0,
        "a WAV file cannot hold {channels} channels at {rate} Hz"
    );
    let (size, frame) = (2 * inputs[0].len(), 2 * channels as u32);
    require!(size < (u32::MAX - 44) as usize, "a WAV file cannot hold {size} bytes");
    let tag = |name: &[u8; 4]| u32::from_le_bytes(*name);
    let format = [tag(b"fmt "), 16, 1 | frame << 15, rate as u32, (rate as u32).wrapping_mul(frame), frame | 16 << 16];
    let header =
        [tag(b"RIFF"), size as u32 + 36, tag(b"WAVE")].into_iter().chain(format).chain([tag(b"data"), size as u32]);
    let samples =
        inputs[0].as_slice::<f32>()?.iter().flat_map(|sample| ((sample * 32768.0).round() as i16).to_le_bytes());
    Ok(Tensor::scalar(Bytes::from(header.flat_map(u32::to_le_bytes).chain(samples).collect_fallibly())))
}

#[cfg(feature = "fft")]
fn spectrogram(site: &Site<'_>) -> Made {
    use tfgraph_numerics::Fourier;

    let window: usize = site.attr("window_size")?;
    let stride: usize = site.attr("stride")?;
    let squared: bool = site.attr("magnitude_squared")?;
    require!((2..1 << 30).contains(&window) && stride > 0, "a window of {window} cannot move in strides of {stride}");
    let (len, hann) = (window.next_power_of_two(), std::sync::OnceLock::<Vec<f64>>::new());
    kernel(move |context, inputs| {
        let [samples, channels] = sizes(&inputs[0], "input")?;
        let audio = inputs[0].as_slice::<f32>()?;
        let (frames, bins) = (samples.checked_sub(window).map_or(0, |rest| 1 + rest / stride), len / 2 + 1);
        let mut out = context.allocate(DType::F32, &[channels, frames, bins])?;
        for_each_part(context, out.as_mut_slice::<f32>()?, bins, 8 * len, &|first, out| {
            let hann = hann.get_or_init(|| {
                (0..window).map(|at| (PI * at as f64 / window as f64).sin().powi(2)).collect_fallibly()
            });
            let mut frame = fallible_vec(0.0, len);
            let mut spectrum = fallible_vec(Complex64::default(), bins);
            for (row, out) in (first..).zip(out.chunks_exact_mut(bins)) {
                let samples = audio[row % frames * stride * channels + row / frames..].iter().step_by(channels);
                frame
                    .iter_mut()
                    .zip(samples.zip(hann))
                    .for_each(|(out, (&sample, weight))| *out = f64::from(sample) * weight);
                f64::transform_real(&frame, len, &mut spectrum);
                for (out, power) in out.iter_mut().zip(spectrum.iter().map(|bin| bin.norm_sqr() as f32)) {
                    *out = if squared { power } else { power.sqrt() };
                }
            }
        });
        Ok(out)
    })
}

fn cepstrum(site: &Site<'_>) -> Made {
    let limit = |name| site.attr::<f32>(name).map(f64::from);
    let (lowest, highest) = (limit("lower_frequency_limit")?, limit("upper_frequency_limit")?);
    let bands: usize = site.attr("filterbank_channel_count")?;
    let count: usize = site.attr("dct_coefficient_count")?;
    require!(
        0.0 <= lowest && lowest < highest,
        "the frequency limits {lowest} and {highest} must rise from zero or more"
    );
    require!((1..=bands).contains(&count), "cannot take {count} coefficients of {bands} filterbank channels");
    let mut cosines = repeated(&site.context, 0.0, count.saturating_mul(bands))?;
    for (at, cosine) in cosines.iter_mut().enumerate() {
        let angle = (at / bands) as f64 * PI / bands as f64 * ((at % bands) as f64 + 0.5);
        *cosine = (2.0 / bands as f64).sqrt() * angle.cos();
    }
    kernel(move |context, inputs| {
        let [channels, frames, bins] = sizes(&inputs[0], "spectrogram")?;
        let rate = scalar::<i32>(&inputs[1], "sample_rate")?;
        require!(bins >= 2 && rate > 0, "cannot filter {bins} frequencies at a sample rate of {rate}");
        let mut out = context.allocate(DType::F32, &[channels, frames, count])?;
        let powers = inputs[0].as_slice::<f32>()?;
        if out.is_empty() {
            return Ok(out);
        }
        let hertz = 0.5 * f64::from(rate) / (bins - 1) as f64;
        let (start, end) = ((1.5 + lowest / hertz) as usize, (highest / hertz) as usize);
        require!(end < bins, "upper_frequency_limit {highest} lies beyond half the sample rate of {rate}");
        // A bin's place on the mel scale, on which band `b` peaks at `b + 1`.
        let mel = |frequency: f64| (frequency / 700.0).ln_1p();
        let place =
            |bin: usize| (mel(bin as f64 * hertz) - mel(lowest)) / (mel(highest) - mel(lowest)) * (bands + 1) as f64;
        let places: Vec<f64> = (start..=end).map(place).collect_fallibly();
        for_each_part(context, out.as_mut_slice::<f32>()?, count, 4 * bins + cosines.len(), &|first, out| {
            let mut energies = fallible_vec(0.0, bands + 3);
            for (out, powers) in out.chunks_exact_mut(count).zip(powers[first * bins..].chunks_exact(bins)) {
                energies.fill(0.0);
                for (&place, &power) in places.iter().zip(powers.iter().skip(start)) {
                    let (below, size) = (place as usize, f64::from(power).sqrt());
                    energies[below] += size * (1.0 - (place - below as f64));
                    energies[below + 1] += size * (place - below as f64);
                }
                energies.iter_mut().for_each(|energy| *energy = if *energy < 1e-12 { 1e-12 } else { *energy }.ln());
                for (out, cosines) in out.iter_mut().zip(cosines.chunks_exact(bands)) {
                    *out =
                        cosines.iter().zip(&energies[1..]).map(|(cosine, energy)| cosine * energy).sum::<f64>() as f32;
                }
            }
        });
        Ok(out)
    })
}
