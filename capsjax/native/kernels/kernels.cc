// Every kernel, by its name.
#include <map>

#include "call.h"

namespace capsjax {

// routing.cc
void routing_pool(Call& call);
void routing_pool_backward(Call& call);
void routing_votes_backward(Call& call);
// whole.cc
void routing_whole(Call& call);
void routing_whole_backward(Call& call);
// shared.cc
void shared_pool(Call& call);
void shared_pool_backward(Call& call);
// moments.cc
void votes_moments(Call& call);
void votes_score(Call& call);
void votes_backward(Call& call);
// convolution.cc
void prepare_kernel(Call& call);
void convolve(Call& call);
void convolve_backward(Call& call);
// channels.cc
void channel_sums(Call& call);
void activate(Call& call);
void activate_backward(Call& call);
void max_pool(Call& call);
void max_pool_backward(Call& call);
// squash.cc
void squash(Call& call);
void squash_backward(Call& call);

void run_kernel(const std::string& name, Call& call) {
  static const std::map<std::string, void (*)(Call&)> kKernels = {
      {"routing_pool", routing_pool},
      {"routing_pool_backward", routing_pool_backward},
      {"routing_votes_backward", routing_votes_backward},
      {"routing_whole", routing_whole},
      {"routing_whole_backward", routing_whole_backward},
      {"shared_pool", shared_pool},
      {"shared_pool_backward", shared_pool_backward},
      {"votes_moments", votes_moments},
      {"votes_score", votes_score},
      {"votes_backward", votes_backward},
      {"prepare_kernel", prepare_kernel},
      {"convolve", convolve},
      {"convolve_backward", convolve_backward},
      {"channel_sums", channel_sums},
      {"activate", activate},
      {"activate_backward", activate_backward},
      {"max_pool", max_pool},
      {"max_pool_backward", max_pool_backward},
      {"squash", squash},
      {"squash_backward", squash_backward},
  };
  require(kKernels.count(name), "there is no such kernel");
  kKernels.at(name)(call);
}

}  // namespace capsjax
