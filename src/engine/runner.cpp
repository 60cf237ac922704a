#include "engine/runner.hpp"

#include <bit>
#include <cstring>

#include "core/portable.hpp"
#include "core/text.hpp"

namespace tilewright::engine {
namespace {

constexpr int kPageTokens = ops::kPageTokens;

// Of the ring of chosen tokens, and so the most steps that are queued.
constexpr int kLines = 8;

constexpr std::size_t kMostGraphs = 64;

// An idle model keeps its cache if that holds no more than this many sequences of full length.
constexpr int kKeptSequences = 4;

// A request that arrives waits for the queued steps, so they are only as many as hide the host.
std::size_t steps_ahead(const Model& model, std::size_t rows) {
  if (!model.device.is_cuda()) return 1;
  if (rows > 64) return 2;
  return std::clamp<std::int64_t>((std::int64_t{4} << 30) / model.sizes.weight_bytes, 3, kLines);
}

// Steps of decodes are padded, so that a few graphs serve them all.
FrameShape shape_of(const Step& step, const Model& model) {
  FrameShape shape{.rows = rows_in(step)};
  for (const Chunk& chunk : step) {
    ++(chunk.is_decode() ? shape.decodes : shape.chunks);
    shape.samples += chunk.samples ? 1 : 0;
    shape.longest = std::max(shape.longest, round_up(chunk.first + chunk.rows, kPageTokens));
    if (!chunk.is_decode()) shape.longest_chunk = std::max(shape.longest_chunk, chunk.rows);
  }
  if (shape.chunks == 0 && model.device.is_cuda()) {
    const auto rows = static_cast<unsigned>(shape.rows);
    const auto padded =
        rows <= 8 ? rows : round_up(rows, std::clamp(std::bit_floor(rows) / 4, 4U, 16U));
    shape.rows = shape.decodes = shape.samples = static_cast<int>(padded);
    shape.longest = static_cast<int>(std::bit_ceil<unsigned>(std::max(shape.longest, 256)));
  }
  return shape;
}

// What ops::choose_tokens does to a frame of decodes.
void move_on(const Frame& frame) {
  for (int row = 0; row < frame.shape.rows; ++row) {
    Chooser chooser;
    std::int32_t* words = words_of(frame.choosers) + row * ops::kChooserWords;
    std::memcpy(static_cast<void*>(&chooser), words, sizeof chooser);
    if (chooser.slot < 0) continue;
    words_of(frame.positions)[row] = chooser.position++;
    chooser.line = (chooser.line + 1) % kLines;
    std::memcpy(words, &chooser, sizeof chooser);
  }
}

std::exception_ptr error_for_logits(const Sequence& sequence, DType dtype) {
  return std::make_exception_ptr(Error(
      concat(sequence.op, ": the logits are not finite after ", sequence.name, " and ",
             std::ssize(sequence.tokens) - sequence.prompt_length, " new tokens; ",
             dtype == DType::Float16 ? "the model may overflow float16, so try bfloat16 or float32"
                                     : "check the weights for NaN and infinity")));
}

// The cache starts at a 32nd of the weights' memory, which leaves room for earlier prefixes.
int least_pages_for(const Model& model) {
  if (model.options.cache_tokens) {
    return static_cast<int>(ceil_div(*model.options.cache_tokens, kPageTokens));
  }
  const KvCache cache(model, std::max<std::size_t>(model.weights.layers.size(), 1));
  return static_cast<int>(model.sizes.weight_bytes / 32 / cache.page_bytes());
}

}  // namespace

Runner::Lasting::Lasting(const Model& model) : reading(model.device) {
  const std::int64_t slots = model.options.max_batch, line = round_up(slots, 16);
  memory = Buffer((1 + kLines) * line * sizeof(std::int32_t), model.device, model.stream);
  const auto all =
      TensorView::contiguous(memory.data(), DType::Int32, {1 + kLines, line}, model.device);
  latest = TensorView::contiguous(memory.data(), DType::Int32, {slots}, model.device);
  chosen = rows_of(all, 1, kLines);
  while (finished.size() < kLines) finished.emplace_back(model.device);
}

Runner::Runner(const Model& model)
    : model_(model),
      least_pages_(least_pages_for(model)),
      cache_(model, model.weights.layers.size()),
      batcher_({kPageTokens, static_cast<int>(model.options.max_batch), model.step_tokens,
                model.options.share_prefixes},
               [this](const Growth& growth) { return grow_cache(growth); }) {
  graph_memory_.draw_on(model.stream);
}

void Runner::advance() noexcept {
  try {
    if (!lasting_) lasting_.emplace(model_);
    follow_kernel_choice();
    queue_steps();
    if (!queued_.empty()) deliver_oldest();
  } catch (...) {
    batcher_.fail_all(std::current_exception());
    batcher_.forget_prefixes();
  }
}

void Runner::tidy() noexcept {
  if (!batcher_.is_idle()) return;
  queued_.clear();
  seen_.clear();
  const std::int64_t kept = kKeptSequences * ceil_div(model_.weights.positions, kPageTokens);
  if (cache_.pages() > 0 && cache_.pages() <= std::max<std::int64_t>(kept, least_pages_)) return;
  drop_graphs();
  cache_.clear();
  batcher_.forget_pages();
}

// A caller's tier or precision applies to the steps that it drives.
void Runner::follow_kernel_choice() {
  const auto choice = ops::KernelChoice::current(model_.device, model_.dtype);
  if (std::exchange(kernel_choice_, choice) == choice) return;
  drop_graphs();
  batcher_.forget_prefixes();
}

void Runner::queue_steps() {
  while (queued_.empty() || queued_.size() < steps_ahead(model_, queued_.back().sampled.size())) {
    // Once the GPU has something to go on with, a token that is ready goes first.
    if (queued_.size() > 2 && lasting_->finished[queued_.front().line].is_done()) return;
    const Step step = batcher_.plan();
    if (step.empty()) return;
    const auto line = static_cast<int>(steps_ % kLines);
    try {
      queue(step, line);
    } catch (...) {
      drop_graphs();  // the next try may need their memory
      batcher_.abandon(step, std::current_exception());
      continue;
    }
    ++steps_;
    batcher_.commit(step);
    lasting_->finished[line].record(model_.stream);
    QueuedStep& queued = queued_.emplace_back(QueuedStep{{}, line});
    for (const Chunk& chunk : step) {
      if (chunk.samples) queued.sampled.push_back(chunk.sequence);
    }
  }
}

void Runner::queue(const Step& step, int line) {
  const FrameShape shape = shape_of(step, model_);
  std::vector<std::int32_t> words = frame_of(step, shape, line);
  if (shape.chunks == 0 && model_.device.is_cuda()) return replay(shape, std::move(words));
  const Buffer memory(words.size() * sizeof(std::int32_t), model_.device, model_.stream);
  upload(model_, words, memory);
  run({shape, memory.data(), model_.device}, model_.stream);
}

// A step moves its own frame on, so there is nothing to copy while the batch and its pages stay.
void Runner::replay(const FrameShape& shape, std::vector<std::int32_t> words) {
  // Smaller graphs can use a larger one's memory, but it could not use theirs.
  if (!replays_.empty() && shape.rows > replays_.rbegin()->first.rows) drop_graphs();
  if (!replays_.contains(shape) && replays_.size() == kMostGraphs) {
    replays_.erase(std::ranges::min_element(
        replays_, {}, [](const auto& entry) { return entry.second.last_use; }));
  }
  Replay& replay = replays_[shape];
  if (!replay.graph) {
    replay.frame = Buffer(words.size() * sizeof(std::int32_t), model_.device, model_.stream);
    const Frame frame(shape, replay.frame.data(), model_.device);
    replay.graph.emplace(model_.device, graph_memory_,
                         [&](StreamRef stream) { run(frame, stream); });
  }
  if (words != replay.words) upload(model_, words, replay.frame);
  replay.graph->replay(model_.stream);
  move_on({shape, words.data(), Device::cpu()});
  replay.words = std::move(words);
  replay.last_use = steps_;
}

void Runner::run(const Frame& frame, StreamRef stream) const {
  const std::int64_t samples = frame.shape.samples, vocabulary = model_.sizes.vocabulary;
  const std::int64_t pitch = ops::logits_pitch(vocabulary);
  const Buffer memory(samples * pitch * sizeof(float), model_.device, stream);
  const TensorView logits{
      memory.data(), DType::Float32, model_.device, {samples, vocabulary}, {pitch, 1}};
  forward(model_, frame, cache_, &lasting_->latest, logits, stream);
  if (samples == 0) return;
  ops::Choosing choosing{
      .choosers = frame.choosers, .latest = lasting_->latest, .chosen = lasting_->chosen};
  if (frame.shape.chunks == 0) choosing.positions = frame.positions;
  ops::choose_tokens(logits, choosing, stream);
}

std::vector<std::int32_t> Runner::frame_of(const Step& step, const FrameShape& shape, int line) {
  std::vector<std::int32_t> words(Frame::words_for(shape));
  const Frame frame(shape, words.data(), Device::cpu());
  std::vector<Chooser> choosers;
  std::fill_n(words_of(frame.positions), shape.rows, -1);
  int row = 0, index = 0;
  for (const auto& [sequence, first, rows, samples] : step) {
    for (int position = first; position < first + rows; ++position, ++row) {
      const bool is_known = position < std::ssize(sequence->tokens);
      words_of(frame.ids)[row] = is_known ? sequence->tokens[position] : ~sequence->slot;
      words_of(frame.positions)[row] = position;
    }
    std::copy_n(sequence->pages.begin(), ceil_div(first + rows, kPageTokens),
                words_of(frame.page_table) + index * frame.page_table.shape[1]);
    if (++index > shape.decodes)
      words_of(frame.starts)[index - shape.decodes] = row - shape.decodes;
    if (!samples) continue;
    words_of(frame.sample_rows)[choosers.size()] = row - 1;
    choosers.push_back(
        {sequence->sampling, seen_tokens(*sequence), sequence->slot, first + rows, line});
  }
  choosers.resize(shape.samples);
  std::ranges::copy(std::as_bytes(std::span(choosers)),
                    static_cast<std::byte*>(frame.choosers.data));
  return words;
}

// At a sequence's first sample after its admission, the host knows all of its tokens.
std::uint32_t* Runner::seen_tokens(const Sequence& sequence) {
  if (sequence.sampling.repetition_penalty == 1) return nullptr;
  SeenTokens& seen = seen_[sequence.slot];
  if (seen.admission != sequence.admission) {
    std::vector<std::int32_t> words(ceil_div(model_.sizes.vocabulary, 32));
    for (const std::int32_t token : sequence.tokens) words[token / 32] |= 1 << token % 32;
    seen.bits = Buffer(words.size() * sizeof(std::int32_t), model_.device, model_.stream);
    upload(model_, words, seen.bits);
    seen.admission = sequence.admission;
  }
  return reinterpret_cast<std::uint32_t*>(seen.bits.data());
}

void Runner::deliver_oldest() {
  const auto [sampled, line] = std::move(queued_.front());
  queued_.pop_front();
  lasting_->finished[line].synchronize();
  std::vector<std::int32_t> tokens(sampled.size());
  const Dims shape{std::ssize(tokens)};
  transfer(TensorView::contiguous(rows_of(lasting_->chosen, line, 1).data, DType::Int32, shape,
                                  model_.device),
           TensorView::contiguous(tokens.data(), DType::Int32, shape), lasting_->reading);
  for (std::size_t row = 0; row < tokens.size(); ++row) {
    tokens[row] != kNoToken
        ? batcher_.deliver(sampled[row], tokens[row])
        : batcher_.fail(sampled[row], error_for_logits(*sampled[row], model_.dtype));
  }
}

int Runner::grow_cache(const Growth& growth) {
  const std::int64_t pages = cache_.pages();
  std::int64_t target =
      model_.options.cache_tokens ? least_pages_ : std::max(growth.wanted, least_pages_);
  if (target > pages && cache_.page_bytes() > 0) {
    // Steps need memory too, and so do the copies of a growth, and a CPU's other programs.
    const auto available = static_cast<std::int64_t>(available_memory(model_.device));
    const std::int64_t for_steps =
        model_.step_tokens * model_.sizes.row_bytes +
        2 * model_.options.max_batch * model_.sizes.vocabulary * std::int64_t{sizeof(float)};
    const auto page_bytes = static_cast<std::int64_t>(cache_.page_bytes());
    const std::int64_t room = available + pages * page_bytes;
    const std::int64_t spare =
        std::min(for_steps, room / 2) + room / (model_.device.is_cuda() ? 16 : 4);
    target = std::min(target, (room - spare) / page_bytes);
  }
  if (growth.is_vital) {
    target = std::max<std::int64_t>(target, growth.least);
  } else if (target < std::max<std::int64_t>(growth.least, pages + pages / 16)) {
    return cache_.pages();
  }
  drop_graphs();
  try {
    cache_.grow(static_cast<int>(target));
  } catch (const MemoryError&) {
    if (growth.is_vital) cache_.grow(growth.least);
  }
  return cache_.pages();
}

void Runner::drop_graphs() {
  replays_.clear();
  graph_memory_.clear();
}

}  // namespace tilewright::engine
