// The engine behind tw.llm.Model.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine_weights.hpp"
#include "module.hpp"
#include "tilewright/context.hpp"

namespace tilewright::python {
namespace {

using namespace nb::literals;

using Seconds = Engine::Seconds;

TokenIds ids_argument(Name name, nb::handle ids) {
  TokenIds read;
  for (const nb::handle id : ids) read.push_back(integer_argument(name, id));
  return read;
}

template <class Value>
std::optional<Value> unless_none(Value (*read)(Name, nb::handle), Name name, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(read(name, object));
}

// An engine, and the arrays that it reads.
struct ArrayEngine {
  ArrayEngine(nb::handle decoder, const std::string& name, nb::handle cache_tokens,
              nb::handle max_batch, nb::handle step_tokens, bool share_prefixes)
      : engine(decoder_weights(name, decoder, *storages),
               {name, unless_none(integer_argument, {name, "cache_tokens"}, cache_tokens),
                integer_argument({name, "max_batch"}, max_batch),
                unless_none(integer_argument, {name, "step_tokens"}, step_tokens), share_prefixes}),
        device(nb::cast<const Array&>(decoder.attr("embedding")).view.device) {
    // So that the memory outlasts whatever is queued on the engine's stream.
    const StreamScope on_its_stream(device, engine.stream());
    for (const auto& storage : *storages) storage->use(Access::Read);
  }

  std::shared_ptr<Storages> storages = std::make_shared<Storages>();
  Engine engine;
  Device device;
};

struct ArrayRequest {
  std::shared_ptr<Storages> storages;
  Request request;
};

Array logits(const ArrayEngine& self, nb::handle prompt) {
  refuse_during_capture("logits");
  const TokenIds ids = ids_argument({"logits", "an id"}, prompt);
  const Dims shape = self.engine.logits_shape(ids);
  const ContextScope in_its_context(self.engine.context());
  const StreamScope on_its_stream(self.device, self.engine.stream());
  Array out = empty_array(shape, DType::Float32, self.device);
  const GilRelease released;
  self.engine.logits(ids, out.view);
  return out;
}

std::vector<ArrayRequest> submit(const ArrayEngine& self, const std::string& op, nb::handle prompts,
                                 nb::handle max_new_tokens, nb::handle temperature,
                                 nb::handle top_k, nb::handle top_p, nb::handle min_p,
                                 nb::handle repetition_penalty, std::uint64_t seed,
                                 nb::handle stop_ids) {
  const GenerateOptions options{
      .max_new_tokens = integer_argument({op, "max_new_tokens"}, max_new_tokens),
      .temperature = number_argument({op, "temperature"}, temperature),
      .top_k = unless_none(integer_argument, {op, "top_k"}, top_k),
      .top_p = unless_none(number_argument, {op, "top_p"}, top_p),
      .seed = seed,
      .stop_ids = ids_argument({op, "a stop id"}, stop_ids),
      .streaming = op == "stream",
      .min_p = unless_none(number_argument, {op, "min_p"}, min_p),
      .repetition_penalty =
          unless_none(number_argument, {op, "repetition_penalty"}, repetition_penalty)};
  std::vector<TokenIds> ids;
  for (const nb::handle prompt : prompts) ids.push_back(ids_argument({op, "an id"}, prompt));
  std::vector<ArrayRequest> requests;
  for (Request& request : self.engine.submit(ids, options)) {
    requests.push_back({self.storages, std::move(request)});
  }
  return requests;
}

bool wait(const ArrayEngine& self, nb::handle requests, double seconds,
          std::optional<std::size_t> seen) {
  refuse_during_capture("generate");
  const nb::tuple held(requests);  // whatever another thread does to the caller's list
  std::vector<const Request*> awaited;
  for (const nb::handle request : held)
    awaited.push_back(&nb::cast<const ArrayRequest&>(request).request);
  const GilRelease released;
  return self.engine.wait(awaited, Seconds(seconds), seen);
}

std::optional<std::string> finish_reason(const ArrayRequest& self) {
  switch (self.request.finish_reason()) {
    case FinishReason::None:
      break;
    case FinishReason::Stop:
      return "stop";
    case FinishReason::Length:
      return "length";
    case FinishReason::Cancelled:
      return "cancelled";
    case FinishReason::Error:
      return "error";
  }
  return std::nullopt;
}

void bind_request(nb::module_& module) {
  nb::class_<ArrayRequest>(module, "Request", "One prompt's generation. Dropping it cancels it.")
      .def_prop_ro("id", [](const ArrayRequest& self) { return self.request.id(); })
      .def_prop_ro("done", [](const ArrayRequest& self) { return self.request.done(); })
      .def_prop_ro("finish_reason", finish_reason)
      .def(
          "tokens",
          [](const ArrayRequest& self, std::size_t first) { return self.request.tokens(first); },
          "first"_a = 0)
      .def(
          "check", [](const ArrayRequest& self) { self.request.check(); },
          "Raises what ended it, if that was an error.")
      .def("cancel", [](ArrayRequest& self) { self.request.cancel(); });
}

void bind_stats(nb::module_& module) {
  nb::class_<EngineStats>(module, "EngineStats")
      .def_ro("running", &EngineStats::running)
      .def_ro("waiting", &EngineStats::waiting)
      .def_ro("cache_tokens", &EngineStats::cache_tokens)
      .def_ro("cache_tokens_used", &EngineStats::cache_tokens_used)
      .def_ro("prompt_tokens", &EngineStats::prompt_tokens)
      .def_ro("cached_prompt_tokens", &EngineStats::cached_prompt_tokens)
      .def_ro("generated_tokens", &EngineStats::generated_tokens)
      .def_ro("steps", &EngineStats::steps)
      .def_ro("preemptions", &EngineStats::preemptions)
      .def("__repr__", [](nb::handle self) {
        return represent_fields(
            self, {"running", "waiting", "cache_tokens", "cache_tokens_used", "prompt_tokens",
                   "cached_prompt_tokens", "generated_tokens", "steps", "preemptions"});
      });
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_request(module);
  bind_stats(module);
  nb::class_<ArrayEngine>(module, "Engine", "See tilewright/engine.hpp.")
      .def(nb::init<nb::handle, const std::string&, nb::handle, nb::handle, nb::handle, bool>(),
           "weights"_a, nb::kw_only(), "name"_a = "Model", "cache_tokens"_a = nb::none(),
           "max_batch"_a = EngineOptions().max_batch, "step_tokens"_a = nb::none(),
           "share_prefixes"_a = true)
      .def("logits", logits, "ids"_a)
      .def("submit", submit, "op"_a, "prompts"_a, nb::kw_only(), "max_new_tokens"_a.none(),
           "temperature"_a.none() = 0.0, "top_k"_a = nb::none(), "top_p"_a = nb::none(),
           "min_p"_a = nb::none(), "repetition_penalty"_a = nb::none(), "seed"_a = 0,
           "stop_ids"_a = nb::tuple())
      .def("wait", wait, "requests"_a, "seconds"_a, "seen"_a = nb::none())
      .def(
          "news",
          [](const ArrayEngine& self, double seconds) {
            refuse_during_capture("generate");
            const GilRelease released;
            return self.engine.news(Seconds(seconds));
          },
          "seconds"_a)
      .def(
          "run",
          [](const ArrayEngine& self, double seconds) {
            refuse_during_capture("generate");
            const GilRelease released;
            self.engine.run(Seconds(seconds));
          },
          "seconds"_a)
      .def("stats", [](const ArrayEngine& self) { return self.engine.stats(); });

  module.def(
      "available_memory",
      [](nb::handle device) {
        return available_memory(device_argument("available_memory", device));
      },
      "device"_a = nb::none(), "About how many more bytes this context can allocate there.");
}

}  // namespace tilewright::python
