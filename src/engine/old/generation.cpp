// The host's side of generating. It keeps a GPU some steps ahead of the tokens that it has seen, so
// the device never waits for it, and a few steps run in vain after the last sequence has stopped.
#include <algorithm>
#include <cfloat>
#include <deque>

#include "core/text.hpp"
#include "engine/old/decoder.hpp"

namespace tilewright {
namespace {

// Prompts are read this many tokens at a time, which bounds the activations' memory.
constexpr std::size_t kPromptRows = 2048;

// On a GPU: the steps whose tokens are fetched together, and how many such bursts are queued.
constexpr int kStepsInBurst = 8;
constexpr std::size_t kBurstsAhead = 3;

Sampling sampling_of(const GenerateOptions& options, int vocabulary) {
  const std::int64_t top_k = options.top_k.value_or(vocabulary);
  return {.seed = options.seed,
          .temperature = static_cast<float>(std::min<double>(options.temperature, FLT_MAX)),
          .top_p = static_cast<float>(options.top_p.value_or(1)),
          .top_k = static_cast<std::int32_t>(top_k < vocabulary ? top_k : 0)};
}

}  // namespace

class Generation::State {
 public:
  State(std::shared_ptr<llm::Model> model, std::vector<TokenIds> prompts, GenerateOptions options)
      : model_(std::move(model)),
        prompts_(std::move(prompts)),
        options_(std::move(options)),
        tokens_(prompts_.size()),
        unfinished_(options_.max_new_tokens == 0 ? 0 : prompts_.size()) {
    llm::check_options(op(), options_);
    for (std::size_t index = 0; index < prompts_.size(); ++index) {
      llm::check_ids(op(), name_of_prompt(index), prompts_[index], options_.max_new_tokens,
                     model_->sizes);
    }
  }

  ~State() { give_back_decoder(); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  bool done() const { return unfinished_ == 0; }
  const std::vector<TokenIds>& tokens() const { return tokens_; }

  void advance() {
    if (done()) return;
    const llm::Model::Scope scope(*model_);
    if (prompts_read_ < prompts_.size()) return read_prompts();
    queue_steps();
    fetch_burst();
    if (done()) give_back_decoder();
  }

 private:
  struct Burst {
    Burst(std::int64_t its_end, Device device) : end(its_end), finished(device) {}

    std::int64_t end;  // the steps so far
    Event finished;
  };

  void read_prompts() {
    if (prompts_read_ == 0) {
      const auto longest = std::ranges::max_element(prompts_, {}, &TokenIds::size)->size();
      decoder_ = model_->lend_decoder(static_cast<int>(prompts_.size()),
                                      static_cast<int>(longest + options_.max_new_tokens));
      decoder_->start(prompts_, sampling_of(options_, model_->sizes.vocabulary));
    }
    std::size_t end = prompts_read_ + 1, rows = prompts_[prompts_read_].size();
    while (end < prompts_.size() && rows + prompts_[end].size() <= kPromptRows) {
      rows += prompts_[end++].size();
    }
    decoder_->read({&prompts_[prompts_read_], end - prompts_read_},
                   static_cast<int>(prompts_read_));
    prompts_read_ = end;
    if (end < prompts_.size()) return;
    queued_ = 1;
    end_burst();
  }

  void queue_steps() {
    const bool on_gpu = model_->device.is_cuda();
    const int steps = on_gpu && !options_.streaming ? kStepsInBurst : 1;
    while (queued_ < options_.max_new_tokens && bursts_.size() < (on_gpu ? kBurstsAhead : 1)) {
      const std::int64_t end = std::min(queued_ + steps, options_.max_new_tokens);
      for (; queued_ < end; ++queued_) decoder_->step();
      end_burst();
    }
  }

  void end_burst() {
    bursts_.emplace_back(queued_, model_->device).finished.record(model_->stream);
  }

  void fetch_burst() {
    const Burst& burst = bursts_.front();
    burst.finished.synchronize();
    const std::vector<std::int32_t> chosen = decoder_->chosen(fetched_, burst.end - fetched_);
    for (std::size_t index = 0; index < chosen.size(); ++index) {
      TokenIds& sequence = tokens_[index % tokens_.size()];
      if (has_ended(sequence)) continue;
      if (chosen[index] == kNoToken) fail_for_logits(index % tokens_.size());
      sequence.push_back(chosen[index]);
      if (has_ended(sequence)) --unfinished_;
    }
    fetched_ = burst.end;
    bursts_.pop_front();
  }

  [[noreturn]] void fail_for_logits(std::size_t sequence) {
    unfinished_ = 0;
    give_back_decoder();
    throw Error(concat(op(), ": the logits are not finite after ", name_of_prompt(sequence),
                       " and ", tokens_[sequence].size(), " new tokens; ",
                       model_->dtype == DType::Float16
                           ? "the model may overflow float16, so try bfloat16 or float32"
                           : "check the weights for NaN and infinity"));
  }

  std::string_view op() const { return options_.streaming ? "stream" : "generate"; }

  std::string name_of_prompt(std::size_t index) const {
    return prompts_.size() == 1 ? "the prompt" : concat("prompt ", index);
  }

  bool has_ended(const TokenIds& sequence) const {
    return std::ssize(sequence) == options_.max_new_tokens ||
           (!sequence.empty() && std::ranges::count(options_.stop_ids, sequence.back()) > 0);
  }

  // Its next user queues behind whatever steps are still to run.
  void give_back_decoder() noexcept {
    if (decoder_ != nullptr) model_->take_back(std::move(decoder_));
  }

  std::shared_ptr<llm::Model> model_;
  std::vector<TokenIds> prompts_;
  GenerateOptions options_;
  std::vector<TokenIds> tokens_;
  std::size_t unfinished_;
  std::size_t prompts_read_ = 0;
  std::int64_t queued_ = 0;  // steps, of which reading the prompts is the first
  std::int64_t fetched_ = 0;
  std::deque<Burst> bursts_;
  std::unique_ptr<llm::Decoder> decoder_;
};

Generation::Generation(const Gpt2& model, std::vector<TokenIds> prompts, GenerateOptions options)
    : state_(std::make_unique<State>(model.model_, std::move(prompts), std::move(options))) {}

Generation::~Generation() = default;

bool Generation::done() const { return state_->done(); }

void Generation::advance() { state_->advance(); }

const std::vector<TokenIds>& Generation::tokens() const { return state_->tokens(); }

}  // namespace tilewright
