#include "tilewright/engine.hpp"

#include <cfloat>

#include "core/text.hpp"
#include "engine/service.hpp"
#include "op/checks.hpp"

namespace tilewright {
namespace {

using engine::Ticket;

Sampling sampling_of(const GenerateOptions& options, int vocabulary, std::uint64_t prompt) {
  const std::int64_t top_k = options.top_k.value_or(vocabulary);
  const double penalty = options.repetition_penalty.value_or(1);
  return {.seed = options.seed + prompt * 0xD1B54A32D192ED03,  // odd, and far from small seeds
          .temperature = static_cast<float>(std::min<double>(options.temperature, FLT_MAX)),
          .top_p = static_cast<float>(options.top_p.value_or(1)),
          .top_k = static_cast<std::int32_t>(top_k < vocabulary ? top_k : 0),
          .min_p = static_cast<float>(options.min_p.value_or(0)),
          .repetition_penalty = static_cast<float>(std::clamp<double>(penalty, FLT_MIN, FLT_MAX))};
}

}  // namespace

Request::Request(std::shared_ptr<engine::Service> service, std::shared_ptr<Ticket> ticket)
    : service_(std::move(service)), ticket_(std::move(ticket)) {}

Request::~Request() {
  if (ticket_ != nullptr && ticket_->queue->is_ours()) ticket_->queue->cancel(*ticket_, true);
}

Request& Request::operator=(Request&& other) noexcept {
  Request dropped(std::move(other));
  std::swap(service_, dropped.service_);
  std::swap(ticket_, dropped.ticket_);
  return *this;
}

void Request::cancel() noexcept {
  if (ticket_ != nullptr && ticket_->queue->is_ours()) ticket_->queue->cancel(*ticket_, false);
}

std::uint64_t Request::id() const { return ticket_->id; }

TokenIds Request::tokens(std::size_t first) const {
  const auto held = ticket_->queue->lock();
  const std::span all(ticket_->progress.tokens);
  return {all.subspan(std::min(first, all.size())).begin(), all.end()};
}

FinishReason Request::finish_reason() const {
  const auto held = ticket_->queue->lock();
  return ticket_->progress.finish;
}

void Request::check() const {
  const auto held = ticket_->queue->lock();
  if (ticket_->progress.error) std::rethrow_exception(ticket_->progress.error);
}

Engine::Engine(DecoderWeights weights, EngineOptions options)
    : service_(std::make_shared<engine::Service>(std::move(weights), std::move(options))) {}

const std::shared_ptr<Context>& Engine::context() const { return service_->model.context; }

StreamRef Engine::stream() const { return service_->model.stream; }

Dims Engine::logits_shape(std::span<const std::int64_t> ids) const {
  engine::check_ids("logits", "the prompt", ids, 0, service_->model);
  return {std::ssize(ids), service_->model.sizes.vocabulary};
}

void Engine::logits(std::span<const std::int64_t> ids, const TensorView& out) const {
  const engine::Model& model = service_->model;
  ops::check_output("logits", {"the model", model.weights.embedding}, {"out", out},
                    logits_shape(ids));
  if (out.dtype != DType::Float32) {
    throw TypeError(concat("logits: out has dtype ", out.dtype, "; expected float32"));
  }
  if (!out.is_contiguous()) {
    throw ValueError(concat("logits: out has strides ", out.strides, "; expected no gaps"));
  }
  const engine::Model::Scope scope(model);
  engine::all_logits(model, ids, out);
}

std::vector<Request> Engine::submit(const std::vector<TokenIds>& prompts,
                                    const GenerateOptions& options) const {
  const engine::Model& model = service_->model;
  const std::string_view op = options.streaming ? "stream" : "generate";
  engine::check_options(op, options);
  std::vector<std::int32_t> stop_ids;
  for (const std::int64_t id : options.stop_ids) {
    if (id >= 0 && id < model.sizes.vocabulary) stop_ids.push_back(static_cast<std::int32_t>(id));
  }

  std::vector<engine::TicketPtr> tickets;
  for (const TokenIds& prompt : prompts) {
    const std::size_t index = tickets.size();
    Ticket& ticket = *tickets.emplace_back(std::make_shared<Ticket>());
    ticket.op = op;
    ticket.name = prompts.size() == 1 ? "the prompt" : concat("prompt ", index);
    engine::check_ids(op, ticket.name, prompt, options.max_new_tokens, model);
    ticket.tokens.assign(prompt.begin(), prompt.end());
    ticket.prompt_length = static_cast<int>(prompt.size());
    ticket.final_length = ticket.prompt_length + static_cast<int>(options.max_new_tokens);
    ticket.stop_ids = stop_ids;
    ticket.sampling = sampling_of(options, model.sizes.vocabulary, index);
  }
  std::vector<Request> requests;
  requests.reserve(tickets.size());
  service_->queue().submit(tickets);
  for (engine::TicketPtr& ticket : tickets) requests.emplace_back(service_, std::move(ticket));
  return requests;
}

bool Engine::wait(std::span<const Request* const> requests, Seconds timeout,
                  std::optional<std::size_t> seen) const {
  for (const Request* request : requests) {
    if (request == nullptr) throw ValueError("wait: a request is a null pointer");
    if (request->service_ != service_) throw ValueError("wait: a request is another engine's");
    request->ticket_->queue->lock().unlock();  // throws after a fork
  }
  const auto reason_of = [](const Request* request) { return request->ticket_->progress.finish; };
  return service_->queue().wait(timeout, [&] {
    return std::ranges::count(requests, FinishReason::None, reason_of) == 0 ||
           std::ranges::count(requests, FinishReason::Error, reason_of) > 0 ||
           (seen && requests.front()->ticket_->progress.tokens.size() > *seen);
  });
}

std::vector<std::uint64_t> Engine::news(Seconds timeout) const {
  return service_->queue().news(timeout);
}

void Engine::run(Seconds time) const {
  service_->queue().wait(time, [] { return false; });
}

std::vector<TokenIds> Engine::generate(const std::vector<TokenIds>& prompts,
                                       const GenerateOptions& options) const {
  const std::vector<Request> requests = submit(prompts, options);
  std::vector<const Request*> awaited(requests.size());
  std::ranges::transform(requests, awaited.begin(),
                         [](const Request& request) { return &request; });
  wait(awaited, Seconds::max());
  std::vector<TokenIds> tokens;
  for (const Request& request : requests) {
    request.check();
    tokens.push_back(request.tokens());
  }
  return tokens;
}

EngineStats Engine::stats() const { return service_->queue().stats(); }

}  // namespace tilewright
