-- Helpers for the training tests.

local training = {}

function training.run_to_completion(trainer)
  while not trainer:done() do
    trainer:step()
  end
  return trainer:model(), trainer
end

return training
